"""What stands between a client and the routes: limits, Host and Origin checks, and the login."""

"""The HTTP server of `fastad serve`: the inbox, its JSON API, and the health endpoints."""

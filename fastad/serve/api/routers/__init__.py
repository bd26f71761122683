"""The routes of the API, one resource in each module."""

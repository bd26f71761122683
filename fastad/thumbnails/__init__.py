"""The pictures of an index: one of each track and event, and one of each camera's view."""

"""The numbering of a recording's objects. It loads no NumPy."""

FIRST_STATIC_OBJECT_ID = 2**30  # track IDs are below this


def is_static_object(public_id: str) -> bool:
    """Return whether the `Track.id` `public_id` is that of something left or removed."""
    return int(public_id.rpartition("-")[2]) >= FIRST_STATIC_OBJECT_ID

"""The picture that accompanies an open alert from its recorder to the receivers."""

from concurrent.futures import Future
from dataclasses import dataclass, fields

from fastad.core.alerts import Alert

type PendingPicture = Future[bytes | None]
"""A JPEG that another thread encodes, or None if that fails."""


@dataclass(frozen=True, kw_only=True)
class _AlertWithPicture(Alert):
    picture: PendingPicture


def get_picture(alert: Alert) -> PendingPicture | None:
    """Return the picture of `alert`, if it has one."""
    return alert.picture if isinstance(alert, _AlertWithPicture) else None


def replace_picture(alert: Alert, picture: PendingPicture | None) -> Alert:
    """Return `alert` with `picture`, or with None as a plain `Alert`, which can be pickled."""
    values = {field.name: getattr(alert, field.name) for field in fields(Alert)}
    return _AlertWithPicture(**values, picture=picture) if picture else Alert(**values)

"""The logger "fastad"."""

import logging

from fastad.utils.text import escape_unprintable


def log_message(level: int, message: str) -> None:
    """Log `message` at `level`. It is escaped, since it may quote a file name or a server."""
    logging.getLogger("fastad").log(level, "%s", escape_unprintable(message))

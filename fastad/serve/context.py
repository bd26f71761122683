"""`ServerContext`: what the request handlers share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from fastad.live.watch import Watch
from fastad.teaching.teacher import Teacher


@dataclass(frozen=True)
class ServerContext:
    """The resources of one server.

    Attributes:
        directory: The index directory.
        watch: The running cameras, or None for an archive.
        config_path: The config file that names them, if any.
        has_password: Clients must log in.
        is_demo: The camera is the demo scene, and `directory` is temporary.
        teacher: Teaches the cameras their incidents, if there are cameras.
    """

    directory: Path
    watch: Watch | None = None
    config_path: Path | None = None
    has_password: bool = False
    is_demo: bool = False
    teacher: Teacher | None = None


async def _get_context(request: Request) -> ServerContext:
    return request.app.state.context


Context = Annotated[ServerContext, Depends(_get_context)]

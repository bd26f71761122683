"""The parameters that several routes have, and their limits."""

from typing import Annotated

from fastapi import Path, Query

MAX_TEXT_LENGTH = 500

Id = Annotated[str, Path(max_length=MAX_TEXT_LENGTH)]
CameraFilter = Annotated[
    str | None,
    Query(max_length=MAX_TEXT_LENGTH, description="A camera's ID or name. The default is all."),
]
MaxWidth = Annotated[
    int | None, Query(ge=16, le=4096, description="Scale a wider picture down to this width.")
]

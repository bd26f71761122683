"""The JSON in the file in which a taught run keeps its examples."""

from typing import Literal

from msgspec import Struct, field

TEACHING_FORMAT_VERSION = 1
# In the order of the fields of `SampleBatch`.
EXAMPLE_ARRAY_NAMES = ("track_keys", "times", "motion", "crop_indexes", "embeddings")


class VerdictSchema(Struct, frozen=True, kw_only=True):
    """A verdict, as an index stores it."""

    content_id: str | None = field(name="content_id")
    start: float = field(name="start")
    end: float = field(name="end")
    kind: Literal["incident", "normal", "ordinary"] = field(name="kind")
    region: tuple[tuple[float, float, float, float, float], ...] = field(name="region")


class TeachingSchema(Struct, kw_only=True):
    """What a run was taught. The samples of item N of `examples` are the arrays `N.NAME`."""

    version: int = field(name="format")
    encoder_name: str = field(name="encoder")
    encoder_id: str = field(name="encoder_id")
    has_parent: bool = field(name="has_parent")
    inherited: list[VerdictSchema] = field(name="inherited")
    examples: list[VerdictSchema] = field(name="examples")

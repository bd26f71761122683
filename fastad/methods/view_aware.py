"""The optional interface of a method that recognizes camera views and measures their occupancy."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from fastad.methods.base import Method
from fastad.methods.cues.hours import HourlyOccupancy

MAX_VIEW_COUNT = 64


class ViewAwareMethod(Method):
    """A method for which training pools the files of each view, and fits each view separately."""

    @classmethod
    @abstractmethod
    def combine_views(cls, methods: Sequence[Method]) -> Self:
        """Return one method with the views of all `methods`, at most `MAX_VIEW_COUNT`.

        Raises:
            TypeError: If any of `methods` is of another class.
        """

    @property
    @abstractmethod
    def occupancy(self) -> float | None:
        """The fraction of the time with a moving object in view. None for several views."""

    @property
    @abstractmethod
    def is_quiet(self) -> bool:
        """Whether the only view is so rarely occupied that every moving object is an event."""

    @property
    @abstractmethod
    def hourly_occupancy(self) -> HourlyOccupancy:
        """The occupancy of the first view at each hour of the day."""

    @property
    @abstractmethod
    def is_hour_quiet(self) -> np.ndarray:
        """Whether every view is usually empty at each hour of the day; bool, shape (24,)."""

    @abstractmethod
    def with_occupancy(self, occupancy: float, hourly: HourlyOccupancy | None = None) -> Self:
        """Return a copy with an `occupancy` that was measured outside the training sample.

        `hourly`, if given, replaces `hourly_occupancy`.
        """


def get_occupancy(method: Method) -> float | None:
    """Return the occupancy of the view of `method`, or None if it was not measured."""
    return method.occupancy if isinstance(method, ViewAwareMethod) else None


def has_quiet_view(method: Method) -> bool:
    """Return whether `method` reports every moving object as an event."""
    return isinstance(method, ViewAwareMethod) and method.is_quiet

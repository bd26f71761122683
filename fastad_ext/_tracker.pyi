from numpy import ndarray

TRACK_SLOT_COUNT: int
MAX_STOPPED_POINTS: int

class Tracker:
    def reset(self) -> None: ...
    def update(
        self, times: ndarray, blobs: ndarray, frame_interval: float, points: ndarray, keys: ndarray
    ) -> int: ...

class TrackFilters:
    """Causal filters along tracks, of columns with one value per track point in time order.

    Each returns float32 of shape (point_count,), and raises ValueError for another input shape. A
    filter's `name` identifies its state, so each name must be used once for each instance.

    Args:
        slots: The slot of each point's track, int32.
        steps: Seconds since the track's previous point, float32. A 0 resets the filters.
        durations: The seconds that each point stands for, float32.
        states: Initially empty, and shared by the instances of consecutive points.
    """

    def __init__(
        self, slots: ndarray, steps: ndarray, durations: ndarray, states: dict[str, object]
    ) -> None: ...
    def __len__(self) -> int: ...
    def integrate(self, name: str, values: ndarray, decays: ndarray | None = None) -> ndarray:
        """Return the running sum of `values`, which `decays` scales before each point."""
    def smooth(self, name: str, values: ndarray, seconds: float) -> ndarray:
        """Return an exponential moving average that starts at 0, with time constant `seconds`."""
    def average(
        self,
        name: str,
        values: ndarray,
        seconds: float,
        weights: ndarray | None = None,
        prior_weight: float = 1e-6,
    ) -> ndarray:
        """Return a weighted exponential moving average, shrunk toward 0 by `prior_weight`."""
    def hold(self, name: str, values: ndarray, seconds: float) -> ndarray:
        """Return the running maximum of `values`, which decays with time constant `seconds`."""

from numpy import ndarray

def halve_images(images: ndarray, out: ndarray) -> None: ...
def compute_stable_images(
    images: ndarray, sample_indexes: ndarray, log_levels: ndarray, out: ndarray
) -> None: ...
def detect_changed_patches(current: ndarray, previous: ndarray, out: ndarray) -> None: ...
def estimate_illumination(
    levels: ndarray, cells: ndarray, scratch: ndarray, out: ndarray
) -> None: ...
def update_cells(
    levels: ndarray,
    offsets: ndarray,
    time: float,
    elapsed_seconds: float,
    min_visit_time: float,
    cells: ndarray,
) -> int: ...
def label_regions(
    levels: ndarray, cells: ndarray, stack: ndarray, labels: ndarray, out: ndarray
) -> int: ...

type Box = tuple[float, float, float, float]

def compute_overlap(box: Box, other: Box, margin: float = 0) -> float:
    """Return the fraction of `box`, extended by `margin` on each side, that `other` covers."""

def find_similar_examples(
    examples: ndarray, kind: int, box: Box, max_size_ratios: tuple[float, float]
) -> list[int]:
    """Return the indexes of the `examples` of `kind` that have `box` in their radius, and its size.

    `examples` are float32 rows that begin with the kind, center, width, height and radius.
    `max_size_ratios` limits the ratio of the widths, and that of the heights.
    """

class Region:
    """One or more cells, given by flat indexes into a stable image of `image_shape`.

    Its outline is the first and last cell of each row and column. In the methods, `levels` is the
    stable image and `cells` are records of `CELL_DTYPE`, both of `image_shape`.

    Attributes:
        box: The bounding box.
        mask: bool, shape (height, width) of `box`.
        indexes: The row and column of each cell in the image.
        area: The number of cells.
        touches_border: Whether the region may continue outside the image.
    """

    box: tuple[int, int, int, int]
    mask: ndarray
    indexes: tuple[ndarray, ndarray]
    image_shape: tuple[int, ...]
    area: int
    touches_border: bool
    def __init__(self, cell_indexes: ndarray, image_shape: tuple[int, ...]) -> None: ...
    def get_slices(self, margin: int = 0) -> tuple[slice, slice]:
        """Return the rows and columns of `box`, extended by `margin` cells on each side."""
    def intersects(self, other: Region) -> bool:
        """Return whether the regions have a cell in common."""
    def select_cells(self, is_selected: ndarray) -> Region:
        """Return the region of the one or more of `indexes` where `is_selected` is true."""
    def list_outer_cells(self) -> tuple[ndarray, ndarray]:
        """Return the rows and columns that are two cells outside the outline."""
    def extract_core(self, levels: ndarray, cells: ndarray) -> Region:
        """Return the region without the faint cells of a shadow or a reflection."""
    def measure_edge_steps(
        self, levels: ndarray, cells: ndarray, needs_both: bool
    ) -> tuple[float, float, float]:
        """Return the mean step across the outline of `levels`, the background and their difference.

        A step is ignored if it involves a 0 in that image, or with `needs_both` in either.
        """
    def measure_interior(self, levels: ndarray, cells: ndarray) -> tuple[float, float, int]:
        """Compare `levels` with the background.

        Returns:
            The mean absolute difference, the correlation of the interior's gradients, and the
            number of those gradients.
        """
    def is_static(self, levels: ndarray) -> bool:
        """Return whether there is little motion along the outline.

        The top is tested separately, because the legs of a person who stands are often static.
        """
    def find_origin(self, cells: ndarray) -> tuple[float, int, float]:
        """Return the start time, the owner and the owner's height; -1 and inf for no owner."""
    def find_last_visit(self, cells: ndarray) -> tuple[int, float]:
        """Return the last track that touched `box`, and when."""

class TrackRecord:
    """What is remembered of one track. Lengths are in cells, and times in seconds.

    Attributes:
        track_id: The tracker's number.
        first_time: When it was first seen.
        first_box: Where it was first seen.
        time: When it was last seen.
        box: Where it was last seen.
        height: Its recent maximum height. A box shrinks when part of the object stops moving.
        has_traveled: Whether it has been away from `first_box`, as foliage and overlays are not.
    """

    track_id: int
    first_time: float
    first_box: Box
    time: float
    box: Box
    height: float
    has_traveled: bool

class TrackRegistry:
    """The records of the 256 most recently seen tracks."""

    def update(self, time: float, tracks: ndarray, cells: ndarray) -> list[TrackRecord]:
        """Return the updated records of `tracks`, and mark the `cells` that they visit.

        Args:
            time: When they are seen.
            tracks: float64, shape (track_count, 6): each track's ID, whether it has moved from its
                origin, and its box. Only a track that has moved is a visitor.
            cells: Records of `CELL_DTYPE`, shape (rows, cols).
        """
    def get_last_time(self, track_id: int) -> float:
        """Return when track `track_id` was last seen, or -inf if that is forgotten."""
    def is_on(self, track_id: int, box: Box) -> bool:
        """Return whether track `track_id` was last seen on `box` and little else."""
    def is_within_reach(self, track_id: int, box: Box, min_time: float) -> bool:
        """Return whether track `track_id` was last seen near `box`, and not before `min_time`."""
    def find_started_at(self, box: Box, min_time: float, margin: float = 1) -> list[TrackRecord]:
        """Return the traveled tracks that began within `margin` of `box` since `min_time`."""

class Stay:
    """One object's stay. Lengths are in cells, and times in seconds.

    Attributes:
        start_time: When the object entered the area.
        time: When it was last seen on its own.
        seconds: The duration so far.
        mean_box: The mean of its boxes, which is the center of the area.
        object_box: Its last box, or the mean one if the last includes a passer-by.
        object_id: Its first track, or -1. The caller may set it.
        is_doubtful: Whether it is of a static region that was not seen to arrive. Such a stay is
            only an example for training, and never continues another.
        is_object: Whether it is of one solid object, and not a chain of blobs of foliage or rain.
    """

    start_time: float
    time: float
    seconds: float
    mean_box: Box
    object_box: Box
    object_id: int
    is_doubtful: bool
    is_object: bool
    def is_visible(self, time: float) -> bool:
        """Return whether the object is in the area at `time`."""

class StayTracker:
    """Links slow tracks and static regions into stays.

    Args:
        row_count: The height of the image, in cells.
        max_step_seconds: The longest time between two calls of `add_tracks` for one track.

    Attributes:
        stays: Those of at least 5 s that may still continue, oldest first.
        earliest_start: The earliest start of a stay that is not yet in `stays`, or inf.
    """

    stays: list[Stay]
    earliest_start: float
    def __init__(self, row_count: int, max_step_seconds: float) -> None: ...
    def add_tracks(self, time: float, tracks: list[TrackRecord]) -> None:
        """Add all the `tracks` that are seen at `time`."""
    def add_static_object(
        self, start_time: float, time: float, box: Box, object_id: int, *, is_certain: bool
    ) -> None:
        """Record that an object has been at `box` since `start_time`, certainly or not."""
    def pop_finished(self, time: float) -> list[Stay]:
        """Remove and return the stays that nothing after `time` can continue."""

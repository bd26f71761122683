from numpy import ndarray

def halve_plane(plane: ndarray, out: ndarray) -> None:
    """Write the rounded mean of each 2x2 block of `plane` to `out`. Both are 2-D uint8."""

def select_frame(
    trajectory: ndarray,
    times: ndarray,
    frame_width: float,
    frame_height: float,
    typical_area: float,
    max_gap: float,
) -> tuple[int, list[float], float] | None:
    """Return the index in `times` that best shows an object, with its box and quality, or None.

    The quality is the box's area. It is reduced where the box touches the frame's edge, exceeds
    `typical_area`, or is far in time from any point of `trajectory`.

    Args:
        trajectory: Rows of (time, x, y, width, height), float64, in time order.
        times: The candidates in seconds, float64, in order.
        frame_width: In the pixels of `trajectory`.
        frame_height: Likewise.
        typical_area: The area of a box that contains the object alone.
        max_gap: The most seconds from a candidate to the nearest point of `trajectory`.
    """

from numpy import ndarray

def measure_changes(
    images: ndarray, lag: int, motion_mask: ndarray, scratch: ndarray, out: ndarray
) -> None: ...

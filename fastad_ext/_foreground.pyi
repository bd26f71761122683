from numpy import ndarray

def classify_motion(
    difference: ndarray,
    flow: ndarray,
    motion_mask: ndarray,
    scratch: ndarray,
    cells: ndarray,
    object_weight: ndarray,
    solid_mask: ndarray,
    clutter: ndarray,
) -> None: ...

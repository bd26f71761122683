from numpy import ndarray

def sum_along_trajectories(
    flow: ndarray,
    scores: ndarray,
    first_frame: int,
    lookback: int,
    lookahead: int,
    min_score: float,
    gain: float,
    out: ndarray,
) -> None: ...
def sum_3x3_blocks(maps: ndarray, out: ndarray) -> None: ...
def compute_motion_weights(
    flow: ndarray, transient_counts: ndarray, gain: float, out: ndarray
) -> None: ...
def gather_flow_vectors(
    flow: ndarray, mask: ndarray | None, indices: ndarray, vectors: ndarray
) -> int: ...
def apply_mask(maps: ndarray, mask: ndarray, out: ndarray) -> None: ...
def average_over_regions(
    regions: ndarray, mask: ndarray, first_frame: int, lookback: int, lookahead: int, out: ndarray
) -> None: ...
def attenuate_dynamic_cells(
    maps: ndarray,
    motion_mask: ndarray,
    first_frame: int,
    lags: ndarray,
    min_value: float,
    divisor: float,
) -> None: ...
def compute_block_means(images: ndarray, out: ndarray) -> None: ...
def compute_similarity(descriptors: ndarray, references: ndarray, out: ndarray) -> None: ...
def subtract_background(
    images: ndarray,
    backgrounds: ndarray,
    background_indices: ndarray,
    log_levels: ndarray,
    out: ndarray,
    illumination: ndarray,
) -> None: ...
def detect_stationary_objects(
    difference: ndarray,
    illumination: ndarray,
    motion_mask: ndarray,
    is_valid: ndarray,
    first_frame: int,
    min_duration: int,
    lookback: int,
    min_contrast: int,
    out: ndarray,
) -> None: ...
def compute_edge_descriptors(images: ndarray, out: ndarray, mean_gradient: ndarray) -> None: ...
def count_changed_pixels(images: ndarray, out: ndarray) -> None: ...
def pool_regions(maps: ndarray, use_maximum: bool, out: ndarray) -> None: ...

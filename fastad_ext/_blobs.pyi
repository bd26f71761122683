from numpy import ndarray

def compute_pixel_masks(
    images: ndarray,
    min_gray_levels: ndarray,
    log_levels: ndarray,
    backgrounds: ndarray,
    tolerances: ndarray,
    background_indexes: ndarray,
    lag: int,
    motion_masks: ndarray,
    kinds: ndarray,
    is_rain: ndarray,
    scratch: ndarray,
    pixel_masks: ndarray,
    edge_contrasts: ndarray,
) -> None: ...
def extract_blobs(
    pixel_masks: ndarray,
    edge_contrasts: ndarray,
    motion_masks: ndarray,
    kinds: ndarray,
    flow: ndarray,
    is_valid: ndarray,
    is_rain: ndarray,
    has_background: ndarray,
    start: int,
    stop: int,
    hold_frames: int,
    stale_frames: int,
    slow_lag: int,
    nuisance_frames: int,
    onset_lag: int,
    lookahead: int,
    max_count: int,
    scratch: ndarray,
    blocks: ndarray,
    stack: ndarray,
    out: ndarray,
) -> int: ...
def attenuate_maps(
    blobs: ndarray, is_attenuated: ndarray, areas: ndarray, gains: ndarray, maps: ndarray
) -> None: ...

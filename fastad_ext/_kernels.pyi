from numpy import ndarray

CELL_SIZE: int
CUBE_DEPTH: int
FEATURE_DIM: int
MAX_FRAME_SIDE: int
PANEL_WIDTH: int
PATCH_SIZE: int
PYRAMID_BYTES: int
REGION_COUNT: int
SCALE_SHAPES: tuple[tuple[int, int], ...]
CUBE_VOXELS: int

def list_supported_isas() -> list[str]: ...
def get_active_isa() -> str: ...
def set_active_isa(name: str) -> None: ...

class PyramidBuilder:
    def __init__(self, rows: int, cols: int, quarter_turns: int = 0) -> None: ...
    def build(
        self, luma: ndarray, is_limited_range: bool, out: ndarray, mask: ndarray | None = None
    ) -> None: ...

def compute_region_differences(pyramids: ndarray, out: ndarray) -> None: ...
def gather_cubes(
    pyramids: ndarray, region_indices: ndarray, first_frames: ndarray, out: ndarray
) -> None: ...
def project_cubes(
    pyramids: ndarray,
    region_indices: ndarray,
    first_frames: ndarray,
    weights: ndarray,
    scale: ndarray,
    offset: ndarray,
    out: ndarray,
    feature_std: ndarray,
) -> None: ...
def match_combinations(
    features: ndarray,
    region_indices: ndarray,
    bases: ndarray,
    start_indices: ndarray,
    bound: float,
    out: ndarray,
    min_errors: ndarray,
) -> None: ...
def estimate_global_motion(images: ndarray, out: ndarray) -> None: ...
def estimate_flow(
    images: ndarray,
    global_motions: ndarray,
    lags: ndarray,
    flow: ndarray,
    transient_counts: ndarray,
) -> None: ...

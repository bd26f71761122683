"""Native kernels for video anomaly detection, with NumPy arrays as inputs and outputs.

The fastest instruction set (ISA) that the CPU supports is selected at import. The environment
variable `FASTAD_SIMD` overrides it: `portable`, `avx2`, `avx512` or `neon`.

Data layouts:
    pyramid: One grayscale frame at the three `SCALE_SHAPES`, coarsest first, concatenated into
        `PYRAMID_BYTES` uint8 values.
    region: One of the `REGION_COUNT` square patches of `PATCH_SIZE` pixels per side that tile a
        pyramid, indexed row-major, coarsest scale first.
    cube: One region over `CUBE_DEPTH` consecutive frames, `CUBE_VOXELS` pixels in total.
    cell: A square of `CELL_SIZE` pixels per side, with one optical flow vector.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastad_ext._kernels import (
    CELL_SIZE,
    CUBE_DEPTH,
    CUBE_VOXELS,
    FEATURE_DIM,
    MAX_FRAME_SIDE,
    PATCH_SIZE,
    PYRAMID_BYTES,
    REGION_COUNT,
    SCALE_SHAPES,
    PyramidBuilder,
    get_active_isa,
    list_supported_isas,
    set_active_isa,
)

if TYPE_CHECKING:
    from fastad_ext.kernels import (
        CombinationSet,
        Projection,
        compute_region_differences,
        estimate_flow,
        estimate_global_motion,
        gather_cubes,
    )

__all__ = [
    "CELL_SIZE",
    "CUBE_DEPTH",
    "CUBE_VOXELS",
    "FEATURE_DIM",
    "MAX_FRAME_SIDE",
    "PATCH_SIZE",
    "PYRAMID_BYTES",
    "REGION_COUNT",
    "SCALE_SHAPES",
    "CombinationSet",
    "Projection",
    "PyramidBuilder",
    "compute_region_differences",
    "estimate_flow",
    "estimate_global_motion",
    "gather_cubes",
    "get_active_isa",
    "list_supported_isas",
    "set_active_isa",
]

set_active_isa(os.environ.get("FASTAD_SIMD") or get_active_isa())


def __getattr__(name: str) -> Any:
    """Import the wrappers on first access, so that `visits` can be used without loading NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'fastad_ext' has no attribute {name!r}")
    return getattr(import_module("fastad_ext.kernels"), name)

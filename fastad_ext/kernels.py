"""NumPy wrappers of the SIMD kernels, and the packing of matrices into their layouts.

The package docstring defines pyramid, region, cube and cell. Arrays must be C-contiguous, except
that `images` may have any stride along its first axis.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fastad_ext import _kernels
from fastad_ext._kernels import CELL_SIZE, CUBE_VOXELS, FEATURE_DIM, PANEL_WIDTH, REGION_COUNT

type PyramidArray = NDArray[np.uint8]
type IndexArray = NDArray[np.int32]
type FloatArray = NDArray[np.float32]


def compute_region_differences(pyramids: PyramidArray) -> NDArray[np.uint16]:
    """Sum each region's absolute differences between consecutive pyramids.

    Args:
        pyramids: uint8, shape (frame_count, PYRAMID_BYTES), in gray levels.

    Returns:
        uint16, shape (frame_count - 1, REGION_COUNT), in gray levels. Each pixel contributes
        `max(abs(difference) - 4, 0)`, which excludes sensor noise.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides.
    """
    out = np.empty((len(pyramids) - 1, REGION_COUNT), np.uint16)
    _kernels.compute_region_differences(pyramids, out)
    return out


def gather_cubes(
    pyramids: PyramidArray, region_indices: IndexArray, first_frames: IndexArray
) -> NDArray[np.int16]:
    """Copy the pixels of spatiotemporal cubes out of the pyramids.

    Args:
        pyramids: uint8, shape (frame_count, PYRAMID_BYTES), in gray levels.
        region_indices: int32, shape (cube_count,). The region of each cube.
        first_frames: int32, shape (cube_count,). The index of each cube's first pyramid.

    Returns:
        int16, shape (cube_count, CUBE_VOXELS), in gray levels and (t, y, x) order.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides, or an index is out of range.
    """
    out = np.empty((len(region_indices), CUBE_VOXELS), np.int16)
    _kernels.gather_cubes(pyramids, region_indices, first_frames, out)
    return out


def estimate_global_motion(images: NDArray[np.uint8]) -> FloatArray:
    """Estimate camera translation and illumination change between consecutive images.

    The model is `after(x + dx, y + dy) = gain * before(x, y) + offset`.

    Args:
        images: uint8, shape (frame_count, rows, cols), in gray levels; 0 marks a masked pixel. Each
            side is 40 to 640, `rows` is a multiple of 8, and `cols` is a multiple of 16.

    Returns:
        float32, shape (frame_count - 1, 5): dx and dy in pixels, gain, and the offset and the mean
        absolute residual in gray levels.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides.
    """
    out = np.empty((len(images) - 1, 5), np.float32)
    _kernels.estimate_global_motion(images, out)
    return out


def estimate_flow(
    images: NDArray[np.uint8],
    global_motions: FloatArray,
    lags: IndexArray,
    out: FloatArray | None = None,
) -> tuple[FloatArray, NDArray[np.uint8]]:
    """Estimate the optical flow of the central frames by block matching.

    The first and last `radius = (frame_count - center_count) // 2` images are context only.

    Args:
        images: As for `estimate_global_motion`.
        global_motions: The result of `estimate_global_motion(images)`, which is compensated.
        lags: int32, shape (center_count, 2), in frames. For each central frame, the long lag for
            slow motion and the short lag for fast motion, with `0 < short <= long <= radius`.
        out: Optional destination of `flow`, with any stride along its first axis.

    Returns:
        flow: float32, shape (center_count, rows // CELL_SIZE, cols // CELL_SIZE, 3): dx and dy in
            cells per frame, and a weight in [0, 1] that is 0 where no motion was matched.
        transient_counts: uint8, shape `flow.shape[:3]`. The number of pixels per cell whose change
            indicates a moving object, with or without a match.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides, or a lag is out of range.
    """
    transient_counts = np.empty(
        (len(lags), images.shape[1] // CELL_SIZE, images.shape[2] // CELL_SIZE), np.uint8
    )
    flow = np.empty((*transient_counts.shape, 3), np.float32) if out is None else out
    _kernels.estimate_flow(images, global_motions, lags, flow, transient_counts)
    return flow, transient_counts


class Projection:
    """Affine map from cubes to standardized feature vectors, with int16-quantized weights.

    A feature vector is `matrix @ pixels + offset`, standardized to mean 0 and variance 1.

    Args:
        matrix: float32, shape (FEATURE_DIM, CUBE_VOXELS).
        offset: float32, shape (FEATURE_DIM,).

    Raises:
        ValueError: If `matrix` or `offset` has the wrong shape.
    """

    def __init__(self, matrix: FloatArray, offset: FloatArray) -> None:
        _require_shape("matrix", matrix, (FEATURE_DIM, CUBE_VOXELS))
        _require_shape("offset", offset, (FEATURE_DIM,))
        self.matrix, self.offset = matrix, offset
        # Per-row quantization step: weights must fit int16, and worst-case sums must fit int32.
        magnitudes = np.abs(matrix, dtype=np.float64)
        scale = np.maximum(magnitudes.max(axis=1) / 32767, magnitudes.sum(axis=1) * 255 / 2e9)
        self.scale = np.maximum(scale, 1e-30).astype(np.float32)
        weights = np.rint(matrix / self.scale[:, None]).astype(np.int16, order="C")
        # The multiply-add instruction takes two adjacent int16 weights at once.
        weight_pairs = weights.view(np.int32)
        self.weights = _pack_panels(weight_pairs.T).ravel().view(np.int16)

    def __call__(
        self, pyramids: PyramidArray, region_indices: IndexArray, first_frames: IndexArray
    ) -> FloatArray:
        """Return only the feature vectors of `project_with_std`."""
        return self.project_with_std(pyramids, region_indices, first_frames)[0]

    def project_with_std(
        self, pyramids: PyramidArray, region_indices: IndexArray, first_frames: IndexArray
    ) -> tuple[FloatArray, FloatArray]:
        """Compute the feature vector of each cube.

        Args:
            pyramids: uint8, shape (frame_count, PYRAMID_BYTES), in gray levels.
            region_indices: int32, shape (cube_count,). The region of each cube.
            first_frames: int32, shape (cube_count,). The index of each cube's first pyramid.

        Returns:
            features: float32, shape (cube_count, FEATURE_DIM), standardized.
            feature_std: float32, shape (cube_count,). The standard deviation of each feature vector
                before standardization.

        Raises:
            ValueError: If an array has the wrong shape, dtype or strides, or an index is out of
                range.
        """
        out = np.empty((len(region_indices), FEATURE_DIM), np.float32)
        feature_std = np.empty(len(region_indices), np.float32)
        _kernels.project_cubes(
            pyramids,
            region_indices,
            first_frames,
            self.weights,
            self.scale,
            self.offset,
            out,
            feature_std,
        )
        return out, feature_std


class CombinationSet:
    """The sparse combinations of all regions: orthonormal bases, in the order of testing.

    Args:
        bases: float32, shape (combination_count, FEATURE_DIM, sparsity), grouped by region.
        counts: int32, shape (REGION_COUNT,). The number of combinations of each region.
        bound: The squared reconstruction error below which a combination matches.

    Raises:
        ValueError: If an array has the wrong shape, or `counts` does not partition `bases`.
    """

    def __init__(self, bases: FloatArray, counts: IndexArray, bound: float) -> None:
        if bases.ndim != 3 or bases.shape[1] != FEATURE_DIM or not 0 < bases.shape[2] < FEATURE_DIM:
            raise ValueError(
                f"bases must have shape (combination_count, {FEATURE_DIM}, sparsity) "
                f"with 0 < sparsity < {FEATURE_DIM}, got {bases.shape}"
            )
        _require_shape("counts", counts, (REGION_COUNT,))
        if counts.min() < 0:
            raise ValueError(f"counts must be nonnegative, got {counts.min()}")
        if counts.sum() != len(bases):
            raise ValueError(
                f"counts do not match bases: their sum must be {len(bases)}, got {counts.sum()}"
            )
        self.bases, self.counts, self.bound = bases, counts, bound
        self.panels = _pack_panels(bases)
        self.start_indices = np.concatenate([[0], counts.cumsum()]).astype(np.int32)

    def match_combinations(
        self, features: FloatArray, region_indices: IndexArray
    ) -> tuple[IndexArray, FloatArray]:
        """Find the first combination that reconstructs each feature vector within `bound`.

        Args:
            features: float32, shape (cube_count, FEATURE_DIM).
            region_indices: int32, shape (cube_count,). The region whose combinations are tested.

        Returns:
            match_indices: int32, shape (cube_count,). The combination's index within its region, or
                -1 if none matches.
            min_errors: float32, shape (cube_count,). The minimum squared reconstruction error over
                the combinations tested, or the vector's squared norm if there are none.

        Raises:
            ValueError: If an array has the wrong shape, dtype or strides, or an index is out of
                range.
        """
        match_indices = np.empty(len(region_indices), np.int32)
        min_errors = np.empty(len(region_indices), np.float32)
        _kernels.match_combinations(
            features,
            region_indices,
            self.panels,
            self.start_indices,
            self.bound,
            match_indices,
            min_errors,
        )
        return match_indices, min_errors


def _require_shape(name: str, array: np.ndarray, expected: tuple[int, ...]) -> None:
    if array.shape != expected:
        raise ValueError(f"{name} must have shape {expected}, got {array.shape}")


def _pack_panels(matrices: np.ndarray) -> np.ndarray:
    """Repack (..., rows, columns) as (..., panel_count, rows, PANEL_WIDTH), zero-padded."""
    *batch_shape, rows, columns = matrices.shape
    shape = (*batch_shape, -(-columns // PANEL_WIDTH), rows, PANEL_WIDTH)
    # Alignment to 64 bytes makes each row of a panel one cache line.
    size_bytes = math.prod(shape) * matrices.itemsize
    buffer = np.zeros(size_bytes + 64, np.uint8)
    out = buffer[-buffer.ctypes.data % 64 :][:size_bytes].view(matrices.dtype).reshape(shape)
    for panel, first_column in enumerate(range(0, columns, PANEL_WIDTH)):
        block = matrices[..., first_column : first_column + PANEL_WIDTH]
        out[..., panel, :, : columns - first_column] = block
    return out

"""NumPy wrappers of the operations on sequences of 2D maps, such as one value per cell.

Each map must be C-contiguous. Where a sequence may be a field of records, its first axis may have
any stride.
"""

import numpy as np

from fastad_ext import _components, _foreground, _grid


def find_peaks(maps: np.ndarray) -> np.ndarray:
    """Return the maximum of each of `maps`, or 0 if that is higher.

    Args:
        maps: C-contiguous float32, shape (..., rows, cols), with no NaN.

    Returns:
        float32, shape (...).

    Raises:
        ValueError: If `maps` has the wrong dtype or strides.
    """
    out = np.empty(maps.shape[:-2], np.float32)
    flat_maps = maps.reshape(out.size, maps.shape[-2] * maps.shape[-1])
    _components.find_peaks(flat_maps, out.reshape(-1))
    return out


def find_peak_component_boxes(maps: np.ndarray, peak_fraction: float) -> np.ndarray:
    """Find the bounding box of the dominant connected component of each map.

    Components are 8-connected. The dominant one has the largest sum.

    Args:
        maps: float32, shape (frame_count, rows, cols), with at most 255 cells per side and 19,200
            in total.
        peak_fraction: Binarization threshold, as a fraction of each map's maximum.

    Returns:
        uint8, shape (frame_count, 4): x, y, width and height in cells. The box is all zeros for a
        map with no positive value.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides.
    """
    out = np.empty((len(maps), 4), np.uint8)
    _components.find_peak_component_boxes(maps, peak_fraction, out)
    return out


def label_other_components(
    maps: np.ndarray, boxes: np.ndarray, min_value: float, min_peak: float
) -> np.ndarray:
    """Label the 8-connected components of each map whose bounds do not overlap its box.

    Args:
        maps: As for `find_peak_component_boxes`.
        boxes: uint8, shape (frame_count, 4): x, y, width and height in cells.
        min_value: Binarization threshold.
        min_peak: The value that a component's maximum must exceed.

    Returns:
        uint16, with the shape of `maps`. Each map's labels count from 1, and other cells are 0.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides.
    """
    out = np.zeros(maps.shape, np.uint16)
    _components.label_other_components(maps, boxes, min_value, min_peak, out)
    return out


def sum_along_trajectories(
    flow: np.ndarray,
    scores: np.ndarray,
    frame_range: slice,
    lookback: int,
    lookahead: int,
    min_score: float,
    *,
    gain: float = 1,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Sum scores along the flow trajectory through each moving cell.

    The trajectory's velocity is an exponential moving average of the flow that it crosses, and
    stays constant where the flow has zero weight. To suppress oscillation, as of foliage, the sum
    is multiplied by `clip(2.5 * net_displacement / path_length - 1, 0, 1)`.

    Args:
        flow: float32, shape (frame_count, rows, cols, 3), from `estimate_flow`.
        scores: float32, shape (frame_count, rows, cols).
        frame_range: The frames to compute, with an explicit start.
        lookback: Maximum length of a trajectory before its frame, in frames.
        lookahead: Maximum length of a trajectory after its frame, in frames.
        min_score: The score that a cell must exceed to start a trajectory.
        gain: Factor of the sums.
        out: Optional destination.

    Returns:
        float32, with the shape of `scores[frame_range]`; 0 where no trajectory starts.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides, or `frame_range` is out of
            range.
    """
    out = np.empty(scores[frame_range].shape, np.float32) if out is None else out
    _grid.sum_along_trajectories(
        flow, scores, frame_range.start, lookback, lookahead, min_score, gain, out
    )
    return out


def sum_3x3_blocks(maps: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Apply an unnormalized 3x3 box filter with zero padding to each map.

    Args:
        maps: float32, shape (frame_count, rows, cols), with at most 160 columns.
        out: Optional destination of the same shape and dtype.

    Returns:
        The sums: `out`, or a new array if it is None.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides.
    """
    out = np.empty(maps.shape, np.float32) if out is None else out
    _grid.sum_3x3_blocks(maps, out)
    return out


def compute_motion_weights(
    flow: np.ndarray, transient_counts: np.ndarray, gain: float
) -> np.ndarray:
    """Return `maximum(flow[..., 2], minimum(gain * transient_counts, 1))` as float32.

    Args:
        flow: From `estimate_flow`.
        transient_counts: From `estimate_flow`.
        gain: The positive weight of one transient pixel.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides.
    """
    out = np.empty(transient_counts.shape, np.float32)
    _grid.compute_motion_weights(flow, transient_counts, gain, out)
    return out


def gather_flow_vectors(
    flow: np.ndarray, mask: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the cells of `flow` that have a positive weight, in row-major order.

    Args:
        flow: From `estimate_flow`.
        mask: bool, shape `flow.shape[:3]`. If given, only its cells are listed.

    Returns:
        frame_index: int64, shape (count,).
        cell_index: int64, shape (count,), into a flattened map.
        vectors: float32, shape (count, 3).

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides.
    """
    capacity = flow.size // 3
    indices, vectors = np.empty((2, capacity), np.int64), np.empty((capacity, 3), np.float32)
    count = _grid.gather_flow_vectors(
        flow, None if mask is None else mask.view("u1"), indices, vectors
    )
    frame_index, cell_index = indices[:, :count].copy()
    return frame_index, cell_index, vectors[:count].copy()


def apply_mask(maps: np.ndarray, mask: np.ndarray, *, in_place: bool = False) -> np.ndarray:
    """Return `maps * mask`, without NumPy's slow conversion of the mask.

    Args:
        maps: float32, shape (frame_count, rows, cols).
        mask: bool, with the same shape.
        in_place: Write the result to `maps`.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides.
    """
    out = maps if in_place else np.empty(maps.shape, np.float32)
    _grid.apply_mask(maps, mask.view("u1"), out)
    return out


def compute_block_means(images: np.ndarray, grid_shape: tuple[int, int]) -> np.ndarray:
    """Average the nonzero pixels of each block.

    Args:
        images: uint8, shape (image_count, rows, cols), with at most 160 pixels per side.
        grid_shape: Rows and columns of blocks, which must divide those of `images`.

    Returns:
        float64, shape (image_count, *grid_shape); 0 for a block of zeros.

    Raises:
        ValueError: If `images` has the wrong shape, dtype or strides.
    """
    out = np.empty((len(images), *grid_shape))
    _grid.compute_block_means(images, out)
    return out


def subtract_background(
    images: np.ndarray,
    backgrounds: np.ndarray,
    background_indices: np.ndarray,
    log_levels: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Subtract a background and the global illumination change from each image, in log levels.

    Args:
        images: uint8, shape (frame_count, rows, cols), in gray levels.
        backgrounds: uint8, shape (background_count, rows, cols), in log levels.
        background_indices: int64, shape (frame_count,). The background of each image.
        log_levels: uint8, shape (256,). The log level of each gray level; 0 marks a masked cell.

    Returns:
        difference: int8, with the shape of `images`. `levels - background - illumination`, clipped
            to [-127, 127].
        illumination: int16, shape (frame_count,). The lower median of `levels - background` over
            the cells that are nonzero in both.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides, or an index is out of range.
    """
    out, illumination = np.empty(images.shape, np.int8), np.empty(len(images), np.int16)
    _grid.subtract_background(
        images, backgrounds, background_indices, log_levels, out, illumination
    )
    return out, illumination


def detect_stationary_objects(
    features: np.ndarray,
    is_valid: np.ndarray,
    frame_range: slice,
    min_duration: int,
    lookback: int,
    min_contrast: int,
) -> np.ndarray:
    """Mark the boundaries of objects that have appeared and then remained stationary.

    An object covers at least 2x2 cells. It must be visible both with and without illumination
    compensation, because saturated cells and overlays do not follow the illumination.

    Args:
        features: Structured array, shape (frame_count,). Its fields `background_difference` and
            `illumination_offset` are from `subtract_background`, and `motion_mask` is bool, shape
            (rows, cols).
        is_valid: bool, shape (frame_count,). Frames that are False are ignored.
        frame_range: The frames to compute, with an explicit start.
        min_duration: Number of frames for which an object must have been stationary.
        lookback: Age of the reference frame, in which the object must be absent, in frames.
        min_contrast: The difference that an object must exceed, in log intensity levels.

    Returns:
        float32, shape (frames in `frame_range`, rows, cols): `min(contrast / min_contrast - 1, 1)`
        on the boundaries, and 0 elsewhere.

    Raises:
        ValueError: If shapes are inconsistent, `frame_range` is out of range, `min_contrast` is not
            positive, or `0 < min_duration < lookback` does not hold.
    """
    difference, illumination = features["background_difference"], features["illumination_offset"]
    motion_mask = features["motion_mask"].view("u1")
    out = np.empty(difference[frame_range].shape, np.float32)
    _grid.detect_stationary_objects(
        difference,
        illumination,
        motion_mask,
        is_valid.view("u1"),
        frame_range.start,
        min_duration,
        lookback,
        min_contrast,
        out,
    )
    return out


def classify_motion(features: np.ndarray) -> None:
    """Separate the motion of sharp-edged foreground from other motion, in place.

    Args:
        features: Structured array, shape (frame_count,), whose maps have shape (rows, cols). It
            supplies `background_difference` (int8, from `subtract_background`), `flow` (float32,
            from `estimate_flow`) and `motion_mask` (bool). It receives `object_weight` (float32,
            the 3x3 sum of flow weights on sharp foreground), `solid_mask` (bool, moving 2x2 blocks
            of high contrast, with or without a match) and `clutter` (float32, shape (2,): the
            fraction of 5x5 blocks with motion outside objects, and the fraction of cells with
            matched motion at a soft edge away from objects).

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides.
    """
    _, rows, cols = features["background_difference"].shape
    _foreground.classify_motion(
        features["background_difference"],
        features["flow"],
        features["motion_mask"].view("u1"),
        np.zeros((7, rows + 4, cols + 4), np.int16),
        np.empty(rows * cols, np.int32),
        features["object_weight"],
        features["solid_mask"].view("u1"),
        features["clutter"],
    )


def compute_edge_descriptors(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute an edge orientation descriptor for each interior pixel.

    For a gradient (gx, gy), the descriptor is `16 * (gx**2 - gy**2, 2 * gx * gy) / (gx**2 + gy**2 +
    regularizer)`, truncated to integers. The doubled angle makes it invariant to contrast polarity,
    and `regularizer = max(mean_gradient**2 / 4, 4)` makes it insensitive to exposure.

    Args:
        images: uint8, shape (image_count, rows, cols), in gray levels. 0 marks a masked pixel,
            whose neighbors get a zero descriptor.

    Returns:
        descriptors: float32, shape (image_count, 2, rows - 2, cols - 2), in [-16, 16].
        mean_gradient: float32, shape (image_count,). The mean of `abs(gx) + abs(gy)`, in gray
            levels.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides.
    """
    image_count, rows, cols = images.shape
    out = np.empty((image_count, 2, rows - 2, cols - 2), np.float32)
    mean_gradient = np.empty(image_count, np.float32)
    _grid.compute_edge_descriptors(images, out, mean_gradient)
    return out, mean_gradient


def compute_similarity(descriptors: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the correlation of each of `descriptors` with each of `references`.

    Both are from `compute_edge_descriptors`. Each of their two channels is centered on its mean,
    and 1 is added to the product of their variances, so that a blank image has a correlation of 0.

    Returns:
        float64, shape (len(descriptors), len(references)), in [-1, 1].

    Raises:
        ValueError: If the descriptors differ in size.
    """
    a, b = (
        np.ascontiguousarray(array, np.float32).reshape(len(array), 2, -1)
        for array in (descriptors, references)
    )
    out = np.empty((len(a), len(b)))
    _grid.compute_similarity(a, b, out)
    return out


def count_changed_pixels(images: np.ndarray) -> np.ndarray:
    """Count the pixels in which each image differs from the previous one.

    Args:
        images: uint8, shape (image_count, pixel_count), with contiguous rows.

    Returns:
        int32, shape (image_count - 1,).

    Raises:
        ValueError: If `images` has the wrong shape, dtype or strides.
    """
    out = np.empty(len(images[1:]), np.int32)
    _grid.count_changed_pixels(images, out)
    return out


def pool_regions(maps: np.ndarray, *, use_maximum: bool = False) -> np.ndarray:
    """Sum the cells of each region.

    Along each axis, every five cells become two regions, of three and two cells.

    Args:
        maps: float32, shape (frame_count, rows, cols), with multiples of 5 for `rows` and `cols`,
            and at most 160 columns.
        use_maximum: Take the maximum instead of the sum.

    Returns:
        float32, shape (frame_count, rows * 2 / 5, cols * 2 / 5).

    Raises:
        ValueError: If `maps` has the wrong shape or dtype.
    """
    frame_count, rows, cols = maps.shape
    out = np.empty((frame_count, rows // 5 * 2, cols // 5 * 2), np.float32)
    _grid.pool_regions(np.ascontiguousarray(maps), use_maximum, out)
    return out


def average_over_regions(
    regions: np.ndarray,
    mask: np.ndarray,
    first_frame: int,
    lookback: int,
    lookahead: int,
    out: np.ndarray,
) -> None:
    """Give each cell in `mask` the mean of 3x3 regions over nearby frames, and the other cells 0.

    Regions and frames beyond the ends count as 0.

    Args:
        regions: float32, in the format of the result of `pool_regions`.
        mask: bool, shape (frame_count, rows, cols).
        first_frame: The frame of `out[0]`.
        lookback: Number of earlier frames in a mean.
        lookahead: Number of later frames in a mean.
        out: float32, shape (output_count, rows, cols).

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides, or a frame is out of range.
    """
    _grid.average_over_regions(regions, mask.view("u1"), first_frame, lookback, lookahead, out)


def attenuate_dynamic_cells(
    maps: np.ndarray,
    motion_mask: np.ndarray,
    first_frame: int,
    lags: np.ndarray,
    min_value: float,
    divisor: float,
) -> None:
    """Divide the values in (`min_value`, `divisor`] of cells that keep moving, in place.

    Such a cell had motion at two or more of `lags`. A frame before the first counts as moving.

    Args:
        maps: float32, shape (map_count, rows, cols).
        motion_mask: bool, shape (frame_count, rows, cols).
        first_frame: The frame of `maps[0]`.
        lags: int64, shape (lag_count,), in frames.
        min_value: The value that a cell must exceed.
        divisor: The divisor, and the highest value that is divided.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides, or a frame is out of range.
    """
    _grid.attenuate_dynamic_cells(
        maps, motion_mask.view("u1"), first_frame, lags, min_value, divisor
    )

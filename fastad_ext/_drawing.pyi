import numpy as np

class Canvas:
    """Draws into the uint8 planes of a YUV 4:2:0 image.

    Coordinates are in chroma samples, each of which covers 2x2 luma pixels.

    Attributes:
        width: The number of chroma columns.
        height: The number of chroma rows.
    """

    width: int
    height: int

    def __init__(self, luma: np.ndarray, u: np.ndarray, v: np.ndarray) -> None: ...
    def draw_outline(
        self, x: int, y: int, width: int, height: int, line_width: int, color: tuple[int, int, int]
    ) -> None:
        """Draw the inner edges of the part of a box that is in the image, in the YUV `color`."""

    def draw_text(
        self,
        text: np.ndarray,
        left: int,
        top: int,
        u: int = 128,
        v: int = 128,
        is_translucent: bool = False,
    ) -> None:
        """Draw the uint8 luma image `text` with the chroma `u` and `v`, clipped to the image.

        If `is_translucent`, the darkened image shows wherever it is brighter than `text`.
        """

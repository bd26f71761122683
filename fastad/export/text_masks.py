"""Rasterization of one line of text, in an installed font that has its characters."""

import unicodedata
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageDraw, ImageFont

from fastad.utils.text import escape_unprintable

# Pillow's own font has little more than ASCII. It finds these in the system's font directories.
_FALLBACK_FONT_NAMES = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc"),
    *("FreeSerif.ttf", "Arial Unicode.ttf", "arial.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf"),
)
_UNASSIGNED_CHARACTER = "\U0010ffff"
_ELLIPSIS = "..."


def get_line_height(font_size: int) -> int:
    """Return the even height in pixels of a line of text at `font_size`."""
    return 2 * round(0.7 * font_size)


@lru_cache(1024)
def render_text_mask(text: str, font_size: int, max_width: int | None = None) -> np.ndarray:
    """Return the glyph coverage of `text`, as read-only uint8 of shape (line height, width).

    Args:
        text: Any string. If no installed font has its characters, it is transliterated to ASCII.
        font_size: Size in pixels.
        max_width: A wider text loses characters from its middle.
    """
    text = escape_unprintable(unicodedata.normalize("NFC", text))
    if not (font := _find_font(text, font_size)):
        text, font = anyascii(text) or ascii(text)[1:-1], ImageFont.load_default(font_size)
    full_text, side_length = text, len(text) // 2
    while max_width is not None and side_length and (width := font.getlength(text)) > max_width:
        side_length = min(side_length - 1, int(side_length * max_width / width))
        text = full_text[:side_length] + _ELLIPSIS + full_text[len(full_text) - side_length :]
    line_height = get_line_height(font_size)
    image = Image.new("L", (max(1, round(font.getlength(text))), line_height))
    ImageDraw.Draw(image).text((0, round(0.76 * line_height)), text, 255, font, anchor="ls")
    return np.asarray(image)


def _find_font(text: str, font_size: int) -> ImageFont.BaseImageFont | None:
    """Return the first font that has a glyph for each character of `text`."""
    non_ascii_characters = {character for character in text if not character.isascii()}
    for name in (None, *_FALLBACK_FONT_NAMES):
        if (font := _load_font(name, font_size)) and all(
            bytes(font.getmask(character)) != bytes(font.getmask(_UNASSIGNED_CHARACTER))
            for character in non_ascii_characters
        ):
            return font
    return None


@cache
def _load_font(name: str | None, font_size: int) -> ImageFont.BaseImageFont | None:
    """Return the font in the file `name`, Pillow's own for None, or None if it is missing."""
    with suppress(OSError):
        return ImageFont.truetype(name, font_size) if name else ImageFont.load_default(font_size)
    return None

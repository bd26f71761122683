"""The contrast of a page's text, in its light and its dark color scheme."""

import re

import numpy as np

_SET_DARK_RULE_SCRIPT = """[...document.styleSheets[0].cssRules]
    .find(rule => rule.cssRules?.[0]?.style.getPropertyValue("--page"))
    .media.mediaText = arguments[0]"""
# For each element with text: its text, its opacity, its color, and the nearest opaque background.
_TEXT_COLORS_SCRIPT = """[...document.querySelectorAll("body *")]
    .filter(e => e.checkVisibility() && !e.closest(":disabled"))
    .filter(e => [...e.childNodes].some(node => node.nodeType === 3 && node.data.trim()))
    .map(element => {
        let owner = element, opacity = 1;
        while (/rgba|\\//.test(getComputedStyle(owner).backgroundColor)) {
            opacity *= getComputedStyle(owner).opacity;
            owner = owner.parentElement;
        }
        const colors = [getComputedStyle(element).color, getComputedStyle(owner).backgroundColor];
        return [element.textContent, opacity, ...colors];
    })"""


def _compute_contrast(opacity, *colors):
    """Return the WCAG contrast ratio of the text color and the background in CSS `colors`."""
    text, background = (
        np.array(re.findall(r"[\d.]+", color)[:3], float) / (1 if "srgb" in color else 255)
        for color in colors
    )
    channels = np.array([opacity * text + (1 - opacity) * background, background])
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    darker, lighter = sorted(linear @ [0.2126, 0.7152, 0.0722])
    return (lighter + 0.05) / (darker + 0.05)


def list_illegible_texts(page, min_text_count):
    """Return the visible texts, of at least `min_text_count`, with a contrast below 4.5."""
    light_rows = page.evaluate(_TEXT_COLORS_SCRIPT)
    page.evaluate(_SET_DARK_RULE_SCRIPT, "all")
    dark_rows = page.evaluate(_TEXT_COLORS_SCRIPT)
    page.evaluate(_SET_DARK_RULE_SCRIPT, "not all")
    assert (len(light_rows) >= min_text_count, light_rows != dark_rows) == (True, True)
    return [text for text, *colors in light_rows + dark_rows if _compute_contrast(*colors) < 4.5]

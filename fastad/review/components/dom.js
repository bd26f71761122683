"use strict";
// DOM and text helpers that all components share.

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const clamp = (value, minimum, maximum) => Math.max(minimum, Math.min(value, maximum));
const formatNumber = (number) => number.toLocaleString("en");

/** Format `seconds` as HH:MM:SS, with `decimals` (0 or 1) fractional digits. */
function formatTimecode(seconds, decimals = 1) {
  const ticksPerSecond = 10 ** decimals, ticks = Math.round(Math.max(0, seconds) * ticksPerSecond), minutes = Math.floor(ticks / ticksPerSecond / 60);
  const secondsText = ((ticks - minutes * 60 * ticksPerSecond) / ticksPerSecond).toFixed(decimals).padStart(decimals ? 4 : 2, "0");
  return [Math.floor(minutes / 60), minutes % 60].map((value) => String(value).padStart(2, "0")).join(":") + ":" + secondsText;
}

/** Position `element` at `box`: its left, top, width and height as fractions of the frame. */
function positionBox(element, box) {
  const [left, top, width, height] = box.map((fraction) => `${100 * fraction}%`);
  Object.assign(element.style, { left, top, width, height });
}

/** Convert `box`, which is [x, y, width, height] in pixels, to fractions of `frameSize`. */
const normalizeBox = (box, frameSize) => box.map((pixels, i) => pixels / frameSize[i % 2]);

/** Give the frame in `root` its aspect ratio, and its SVG overlay the frame's pixels as coordinates. */
function setFrameSize(root, [width, height]) {
  root.style.setProperty("--aspect-ratio", width / height);
  $(".frame svg", root)?.setAttribute("viewBox", `0 0 ${width} ${height}`);
}

/** Return the key of the keydown `event`, with letters in lower case, or null if the browser or the focused control needs it. */
function getShortcutKey({ key, target, ctrlKey, metaKey, altKey }) {
  const selector = `select, input:not([type=range], [type=radio])${key === " " ? ", button, summary" : key?.length > 1 ? ", input" : ""}`;
  if (!key || ctrlKey || metaKey || altKey || target.matches(selector)) return null;
  return key.length === 1 ? key.toLowerCase() : key;
}

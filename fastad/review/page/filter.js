// The criteria that decide which items are listed. It has no DOM.

const MIN_PERIOD_SECONDS = 5;

const sharesAxis = (a, b) => a === b || (a.clock.isWallClock && b.clock.isWallClock);

/**
 * `period` is null or { camera, range }, with `range` on the axis of `camera`. It is also the visible
 * range of every timeline that shares that axis. `threshold` is a normalized score.
 */
class ItemFilter {
  /** @param {() => void} onChange Called after each change. */
  constructor(onChange) {
    Object.assign(this, { onChange, camera: null, period: null, label: "", verdict: "all", threshold: 1, revealedItems: new Set() });
  }

  /** Assign `changes`. A period is dropped if the chosen camera is on another axis. */
  update(changes) {
    Object.assign(this, changes);
    if (this.camera && this.period && !sharesAxis(this.camera, this.period.camera)) this.period = null;
    this.onChange();
  }

  clear() { this.update({ camera: null, period: null, label: "", verdict: "all" }); }
  resetThreshold() { this.update({ threshold: 1, revealedItems: new Set() }); }

  /** List `item`, whatever its score and verdict. */
  reveal(item) {
    this.revealedItems.add(item);
    this.update(this.matchesVerdict(item) ? {} : { verdict: "all" });
  }

  get isActive() { return Boolean(this.camera || this.period || this.label) || this.verdict !== "all"; }
  get hasDefaultThreshold() { return this.threshold === 1 && !this.revealedItems.size; }

  getVisibleRange(camera) {
    return this.period && sharesAxis(camera, this.period.camera) ? this.period.range : camera.extent;
  }

  /** Set the period to `duration` seconds from `start`, moved into the extent of `camera`. All of it is no period. */
  zoomTo(camera, start, duration) {
    const [first, last] = camera.extent;
    duration = Math.max(duration, MIN_PERIOD_SECONDS);
    start = clamp(start, first, last - duration);
    this.update({ period: duration < last - first - 1e-3 ? { camera, range: [start, start + duration] } : null });
  }

  includesCamera(camera) {
    return (this.camera ?? camera) === camera && sharesAxis(camera, this.period?.camera ?? camera);
  }

  /** Whether an item has the chosen camera, period and label. */
  matchesScope({ camera, label, axisRange: [start, end] }) {
    if (this.label && this.label !== label) return false;
    return this.includesCamera(camera) && (!this.period || (start < this.period.range[1] && end >= this.period.range[0]));
  }

  /** Only a raised threshold hides a marked item or an event, which with --top may score below 1. */
  matchesThreshold(item) {
    return item.normalizedScore >= this.threshold || (this.threshold <= 1 && Boolean(item.isEvent || item.verdict)) || this.revealedItems.has(item);
  }

  matchesVerdict(item) {
    return this.verdict === "all" || (this.verdict === "conflict" ? Boolean(item.conflict) : item.verdict === this.verdict);
  }
}

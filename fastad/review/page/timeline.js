// Pointer and button input on one camera's timeline. Its zoom is the filter's period.

const MIN_DRAG_PIXELS = 5, MAX_PICK_DISTANCE_PIXELS = 14;

class Timeline {
  /**
   * @param {HTMLElement} root Contains the canvas, the zoom buttons and the labels.
   * @param {TimelinePlot} plot Draws on that canvas.
   * @param {ItemFilter} filter
   * @param {(item: object) => void} onSelect Called with a clicked item, or a peak that is no item.
   */
  constructor(root, plot, filter, onSelect) {
    Object.assign(this, { root, plot, filter, onSelect, camera: plot.camera, items: [], selectedItem: null, lastClick: [NaN, NaN] });
    const actions = { in: () => this.zoom(0.5), out: () => this.zoom(2), all: () => this.zoom(Infinity), earlier: () => this.pan(-plot.width / 2), later: () => this.pan(plot.width / 2) };
    for (const button of $$(".zoom button", root)) button.onclick = actions[button.value];
    this.addPointerListeners();
    new ResizeObserver(() => this.draw()).observe(plot.canvas);
  }

  /** A mouse drag selects a period. A touch drag, or one with Shift, pans. Two pointers zoom. */
  addPointerListeners() {
    const { plot } = this, { canvas } = plot, pointerXById = new Map(), brush = $(".brush", this.root), readout = $(".readout", this.root);
    const getX = ({ clientX }) => clamp(clientX - canvas.getBoundingClientRect().left, 0, plot.width);
    let startX = 0, isDragging = false, isBrushing = false;
    canvas.addEventListener("wheel", (event) => {
      const isHorizontal = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      if (event.ctrlKey || event.metaKey) this.zoom(1.01 ** clamp(event.deltaY, -50, 50), plot.convertXToTime(getX(event))); // also a trackpad's pinch
      else if (isHorizontal && this.isZoomed) this.pan(event.deltaX);
      else return;
      event.preventDefault();
    }, { passive: false });
    canvas.onpointerdown = (event) => {
      if (event.button) return;
      canvas.setPointerCapture(event.pointerId);
      isDragging = pointerXById.size > 0;
      isBrushing = event.pointerType === "mouse" && !event.shiftKey;
      pointerXById.set(event.pointerId, (startX = getX(event)));
    };
    canvas.onpointermove = (event) => {
      const { pointerId } = event, x = getX(event), previousX = pointerXById.get(pointerId);
      readout.textContent = this.describeTime(plot.convertXToTime(x));
      if (previousX === undefined || !(isDragging ||= Math.abs(x - startX) >= MIN_DRAG_PIXELS)) return;
      const otherX = [...pointerXById].find(([id]) => id !== pointerId)?.[1];
      pointerXById.set(pointerId, x);
      if (isBrushing) Object.assign(brush, { hidden: false, style: `left: ${Math.min(x, startX)}px; width: ${Math.abs(x - startX)}px` });
      else if (otherX === undefined) this.pan(previousX - x);
      else this.zoom((Math.abs(previousX - otherX) + 10) / (Math.abs(x - otherX) + 10), plot.convertXToTime(otherX));
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      brush.hidden = true;
      if (!pointerXById.delete(event.pointerId) || event.type === "pointercancel") return;
      const [start, end] = [startX, getX(event)].sort((a, b) => a - b).map((x) => plot.convertXToTime(x));
      if (!isDragging) this.selectAt(startX, event.offsetY);
      else if (isBrushing) this.filter.zoomTo(this.camera, start, end - start);
    };
    canvas.onpointerleave = () => (readout.textContent = "");
  }

  get isZoomed() { return this.plot.range !== this.camera.extent; }

  pan(pixels) {
    if (this.isZoomed) this.filter.zoomTo(this.camera, this.plot.convertXToTime(pixels), this.plot.visibleSeconds);
  }

  /** Scale the visible duration by `factor` around `time`, or else center on the selection. */
  zoom(factor, time) {
    const { range: [start, end], visibleSeconds } = this.plot, duration = Math.max(MIN_PERIOD_SECONDS, visibleSeconds * factor);
    if (time === undefined) this.filter.zoomTo(this.camera, clamp(this.selectedItem?.axisPeak ?? (start + end) / 2, start, end) - duration / 2, duration);
    else this.filter.zoomTo(this.camera, time - ((time - start) / visibleSeconds) * duration, duration);
  }

  /** Select the item nearest to a click, whether or not it is listed, or else the highest peak near it. */
  selectAt(x, y) {
    const { plot } = this, listedItems = new Set(this.items);
    const getXDistance = ({ axisRange: [start, end] }) => Math.max(0, plot.convertTimeToX(start) - x, x - plot.convertTimeToX(end));
    const getYDistance = (item) => Math.abs(plot.convertScoreToY(item.normalizedScore) - y);
    // A listed item wins over an unlisted one, unless the click is on the latter's marker.
    const getDistance = (item) => getXDistance(item) + (listedItems.has(item) ? 0 : Math.min(getYDistance(item) - 4, MAX_PICK_DISTANCE_PIXELS));
    const candidates = this.camera.items.filter((item) => getXDistance(item) < MAX_PICK_DISTANCE_PIXELS && this.filter.matchesScope(item));
    const [nearest] = candidates.sort((a, b) => getDistance(a) - getDistance(b));
    // Of simultaneous events, select the one whose top edge is nearest, and the next on each further click.
    const nearestItems = candidates.filter((item) => item === nearest || (item.isConcurrent && getDistance(item) === getDistance(nearest)));
    nearestItems.sort((a, b) => getYDistance(a) - getYDistance(b));
    const isRepeated = Math.hypot(x - this.lastClick[0], y - this.lastClick[1]) < MIN_DRAG_PIXELS;
    this.lastClick = [x, y];
    const index = isRepeated ? nearestItems.indexOf(this.selectedItem) + 1 : 0;
    const item = nearest ? nearestItems[index % nearestItems.length] : this.findPeak(x);
    if (item) this.onSelect(item);
  }

  /** Return the highest score near `x` in the form of an item without a row or a picture, if there is one. */
  findPeak(x) {
    const { camera, plot } = this;
    let highest = null;
    for (const recording of camera.recordings) {
      for (const [time, normalizedScore] of recording.points) {
        const isNear = Math.abs(plot.convertTimeToX(recording.offset + time) - x) < MAX_PICK_DISTANCE_PIXELS;
        if (isNear && !(highest?.normalizedScore >= normalizedScore)) highest = { recording, start: time, axisPeak: recording.offset + time, normalizedScore };
      }
    }
    return highest && {
      ...highest, camera, images: [], frameSize: [16, 9], reason: "A peak that is not listed", scoreText: `${Math.round(100 * highest.normalizedScore)}% of the threshold`,
      previewError: "the report has previews of the highest peaks only. Open the file at this time",
    };
  }

  describeTime(time) {
    const { clock, recordings, sampledRanges, unscannedRanges, isLive } = this.camera;
    const includesTime = (ranges) => ranges.some(([start, end]) => start <= time && time < end);
    if (isLive) return clock.format(time);
    if (includesTime(unscannedRanges)) return `${clock.format(time)}, not scanned`;
    const recording = recordings.findLast(({ offset }) => offset <= time), suffix = includesTime(sampledRanges) ? ", keyframes only" : "";
    if (clock.isWallClock || !recording) return clock.format(time) + suffix;
    const name = recordings.length > 1 ? ` in ${(recording.displayName ?? recording.path).split(/[/\\]/).at(-1)}` : "";
    return formatTimecode(time - recording.offset) + name + suffix;
  }

  /** Show the listed `items` of this camera, and `selectedItem` if it is of this camera. */
  render(items, selectedItem) {
    Object.assign(this, { items, selectedItem: selectedItem?.camera === this.camera ? selectedItem : null });
    this.draw();
  }

  draw() {
    const { root, camera, filter, items, selectedItem } = this, range = filter.getVisibleRange(camera);
    this.plot.draw({ range, threshold: filter.threshold, items, selectedItem });
    $(".visible-range", root).textContent = camera.clock.formatRange(range);
    for (const button of $$(".zoom button:not([value=in])", root)) button.disabled = range === camera.extent;
  }
}

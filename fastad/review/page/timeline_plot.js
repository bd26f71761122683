// Drawing of one camera's scores, coverage and items. Times are on the camera's axis, and x and y
// are CSS pixels on the canvas.

const TICK_INTERVALS_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const AXIS_HEIGHT_PIXELS = 18, TOP_PADDING_PIXELS = 10, MIN_TICK_SPACING_PIXELS = 85;

class TimelinePlot {
  /**
   * @param {HTMLCanvasElement} canvas
   * @param {object} camera Its recordings, items and coverage.
   * @param {boolean} showsScores Whether heights are scores. Otherwise all items have one height.
   */
  constructor(canvas, camera, showsScores) {
    Object.assign(this, { canvas, camera, showsScores, context: canvas.getContext("2d"), range: camera.extent });
    this.maxNormalizedScore = camera.items.reduce((maximum, item) => Math.max(maximum, item.normalizedScore), 1.6);
    // `points` has each recording's [time in it, normalized score], with the detail of its items.
    for (const recording of camera.recordings) recording.points = recording.timestamps?.map((time, i) => [time, recording.normalizedScores[i]]) ?? [];
    for (const item of showsScores && !camera.isLive ? camera.items : []) if (!item.isConcurrent) item.recording.points.push(...item.trajectory);
    for (const { points } of camera.recordings) points.sort((a, b) => a[0] - b[0]);
  }

  get visibleSeconds() { return this.range[1] - this.range[0]; }
  convertXToTime(x) { return this.range[0] + (this.visibleSeconds * x) / this.width; }
  convertTimeToX(time) { return ((time - this.range[0]) / this.visibleSeconds) * this.width; }
  convertScoreToY(normalizedScore) {
    const fraction = this.showsScores ? Math.log1p(Math.max(0, normalizedScore)) / Math.log1p(this.maxNormalizedScore) : 0.75;
    return this.baselineY - (this.baselineY - TOP_PADDING_PIXELS) * Math.min(1, fraction);
  }

  setColor(name) { this.context.fillStyle = this.context.strokeStyle = this.colors[name] ??= this.style.getPropertyValue(`--${name}`); }

  /** Draw `range`, with the listed `items` and the `selectedItem`, if any, of this camera. */
  draw({ range, threshold, items, selectedItem }) {
    const { canvas, context } = this, { clientWidth: width, clientHeight: height } = canvas;
    if (!width) return;
    Object.assign(this, { range, width, baselineY: height - AXIS_HEIGHT_PIXELS, style: getComputedStyle(canvas), colors: {} });
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${this.style.fontFamily}`;
    this.drawCoverage();
    this.drawAxis();
    if (this.showsScores) this.drawScores(threshold);
    const listedItems = new Set(items);
    for (const item of this.camera.items.toReversed()) this.drawItem(item, listedItems.has(item));
    if (selectedItem) this.drawSelection(selectedItem);
  }

  /** Return the [left, right] of the visible ones of `ranges`, at least `minWidth` pixels apart. */
  convertRangesToX(ranges, minWidth = 0) {
    return ranges.filter(([start, end]) => start < this.range[1] && end > this.range[0]).map((range) => {
      const [left, right] = range.map((time) => clamp(this.convertTimeToX(time), 0, this.width));
      return [left, Math.max(right, left + minWidth)];
    });
  }

  /** Tint the sampled ranges, and hatch the unscanned ones. */
  drawCoverage() {
    const { context, camera, baselineY } = this;
    this.setColor("sampled");
    for (const [left, right] of this.convertRangesToX(camera.sampledRanges)) context.fillRect(left, 0, right - left, baselineY);
    const hatchedArea = new Path2D();
    for (const [left, right] of this.convertRangesToX(camera.unscannedRanges, 2)) hatchedArea.rect(left, 0, right - left, baselineY);
    this.setColor("muted");
    context.save();
    context.clip(hatchedArea);
    context.beginPath();
    for (let x = -baselineY; x < this.width; x += 6) context.moveTo(x, baselineY), context.lineTo(x + baselineY, 0);
    context.globalAlpha = 0.4;
    context.stroke();
    context.restore();
  }

  drawAxis() {
    const { context, width, baselineY, camera: { clock }, range: [start, end] } = this;
    const minInterval = (this.visibleSeconds * MIN_TICK_SPACING_PIXELS) / width;
    const interval = TICK_INTERVALS_SECONDS.find((candidate) => candidate >= minInterval) ?? DAY_SECONDS * Math.ceil(minInterval / DAY_SECONDS);
    const startOffset = clock.getUtcOffset(start);
    this.setColor("border");
    context.fillRect(0, baselineY, width, 1);
    for (let tick = Math.ceil((start + startOffset) / interval) * interval - startOffset; tick < end; tick += interval) {
      // Ticks of several hours stay on round local times after a change of the UTC offset.
      const time = tick + ((startOffset - clock.getUtcOffset(tick)) % interval), x = Math.round(this.convertTimeToX(time));
      let text = clock.format(time);
      if (clock.isWallClock) text = text.endsWith("00:00:00") ? text.slice(0, 10) : text.slice(11, interval < 60 ? 19 : 16);
      const textWidth = context.measureText(text).width;
      this.setColor("border");
      context.fillRect(x, 0, 1, baselineY + 4);
      this.setColor("muted");
      context.fillText(text, clamp(x - textWidth / 2, 0, width - textWidth), baselineY + 15);
    }
  }

  /** Return the maximum score in each pixel column, interpolating between sparse points. */
  computeColumnScores() {
    const { width } = this, normalizedScores = new Float32Array(width);
    for (const { offset, points } of this.camera.recordings) {
      let lastX = null, lastScore = 0;
      for (const [time, normalizedScore] of points) {
        const x = Math.floor(this.convertTimeToX(offset + time));
        for (let column = Math.max(0, lastX === null ? x : Math.min(x, lastX + 1)); column <= x && column < width; column++) {
          const interpolated = column === x ? normalizedScore : lastScore + ((normalizedScore - lastScore) * (column - lastX)) / (x - lastX);
          normalizedScores[column] = Math.max(normalizedScores[column], interpolated);
        }
        if (x >= width) break;
        [lastX, lastScore] = [x, normalizedScore];
      }
    }
    for (const [left, right] of this.convertRangesToX(this.camera.unscannedRanges)) normalizedScores.fill(0, Math.ceil(left), right);
    return normalizedScores;
  }

  drawScores(threshold) {
    const { context, width, baselineY } = this, columnsKey = `${this.range} ${width}`;
    if (columnsKey !== this.columnsKey) Object.assign(this, { columnsKey, columnScores: this.computeColumnScores() });
    this.setColor("score-curve");
    this.columnScores.forEach((normalizedScore, x) => {
      const y = this.convertScoreToY(normalizedScore);
      context.fillRect(x, y, 1, baselineY - y);
    });
    this.setColor("muted");
    context.setLineDash([4, 4]);
    context.stroke(new Path2D(`M0 ${Math.round(this.convertScoreToY(threshold)) + 0.5}H${width}`));
    context.setLineDash([]);
  }

  createMarker(item, radius) {
    const marker = new Path2D();
    marker.arc(this.convertTimeToX(item.axisPeak), this.convertScoreToY(item.normalizedScore), radius, 0, 2 * Math.PI);
    return marker;
  }

  /** Draw a listed `item` as a bar with a dot, and any other as a ring. */
  drawItem(item, isListed) {
    const { context } = this, [left, right] = item.axisRange.map((time) => this.convertTimeToX(time));
    if (right < 0 || left > this.width) return;
    this.setColor(isListed ? item.verdict || "event" : "muted");
    if (!isListed) return context.stroke(this.createMarker(item, 2.5));
    const y = this.convertScoreToY(item.normalizedScore), width = Math.max(1, right - left);
    Object.assign(context, { globalAlpha: 0.5, globalCompositeOperation: "source-atop" }); // tints the curve
    context.fillRect(left, y, width, this.baselineY - y);
    Object.assign(context, { globalAlpha: width > 3 ? 0.2 : 0.7, globalCompositeOperation: "source-over" });
    context.fillRect(left, y, width, this.baselineY - y);
    context.globalAlpha = 1;
    if (item.isConcurrent) context.fillRect(left, y - 1, width, 1.5);
    context.fill(this.createMarker(item, 3));
  }

  drawSelection(item) {
    const { context } = this, marker = this.createMarker(item, 5.5);
    this.setColor(item.verdict || "event");
    context.fill(marker);
    this.setColor("text");
    context.lineWidth = 2;
    context.stroke(marker);
  }
}

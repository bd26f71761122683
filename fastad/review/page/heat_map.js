// Spatial density of one camera's listed items, drawn over a picture of its view.

const HEAT_MAP_COLUMN_COUNT = 96;

class HeatMap {
  /** @param {HTMLCanvasElement} canvas Is stretched over the picture. */
  constructor(canvas, [width, height]) {
    Object.assign(this, { canvas, items: null });
    Object.assign(canvas, { width: HEAT_MAP_COLUMN_COUNT, height: clamp(Math.ceil((HEAT_MAP_COLUMN_COUNT * height) / width), 1, 256) });
  }

  /**
   * Return a row-major Float32Array of `rowCount` x `columnCount` cells. Each trajectory point adds a
   * biweight kernel, weighted so that one event contributes at most 1 to any cell.
   */
  computeDensity(columnCount, rowCount) {
    const density = new Float32Array(columnCount * rowCount);
    for (const { trajectory, isFullFrame } of this.items) {
      if (isFullFrame) continue;
      for (const [, , left, top, width, height] of trajectory) {
        const [x, y] = [(left + width / 2) * columnCount, (top + height / 2) * rowCount];
        const [radiusX, radiusY] = [0.7 * width * columnCount + 3, 0.7 * height * rowCount + 3];
        for (let row = Math.max(0, Math.ceil(y - radiusY)); row < Math.min(rowCount, y + radiusY); row++) {
          for (let column = Math.max(0, Math.ceil(x - radiusX)); column < Math.min(columnCount, x + radiusX); column++) {
            const weight = Math.max(0, 1 - ((column - x) / radiusX) ** 2 - ((row - y) / radiusY) ** 2);
            density[row * columnCount + column] += (weight * weight) / trajectory.length;
          }
        }
      }
    }
    return density;
  }

  draw(items) {
    if (items.length === this.items?.length && items.every((item, index) => item === this.items[index])) return;
    this.items = items;
    const { width, height } = this.canvas, image = new ImageData(width, height);
    const density = this.computeDensity(width, height), maxDensity = density.reduce((a, b) => Math.max(a, b), 1e-9);
    density.forEach((value, i) => {
      const fraction = Math.sqrt(value / maxDensity);
      image.data.set([255, 235 - 205 * fraction ** 2, 40, 190 * Math.min(1, 1.5 * fraction)], 4 * i);
    });
    this.canvas.getContext("2d").putImageData(image, 0, 0);
  }
}

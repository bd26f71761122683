// Drawing and adjusting regions on a camera's picture, with a mouse, a pen or a finger.
// A region is {shape, points, kind}. Points are [x, y] in display pixels, on pixel edges, as the
// commands take them. A rectangle's points are two opposite corners. `kind` selects its color.

const MAX_HANDLE_DISTANCE_PIXELS = { mouse: 10, touch: 22, pen: 14 };
const REGION_HINTS = {
  rectangle: "Drag over the picture. Drag a corner to adjust it.",
  polygon: "Click each corner in turn. Drag one to adjust it.",
};

/** Return the command-line argument for a region, or "" if it has no area. */
function formatRegionArgument({ shape, points }) {
  if (shape === "rectangle" && points.length) {
    const [[x0, y0], [x1, y1]] = points;
    return x0 !== x1 && y0 !== y1 ? [Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0), Math.abs(y1 - y0)].join() : "";
  }
  const [x0, y0] = points[0] ?? [];
  const hasArea = points.slice(1).some(([x, y], i) => (x - x0) * (points[i][1] - y0) !== (y - y0) * (points[i][0] - x0));
  return hasArea ? points.map((point) => point.join()).join(" ") : "";
}

/** Return the corners of a region, in order. */
function getCorners({ shape, points }) {
  if (shape === "polygon" || !points.length) return points;
  const [[x0, y0], [x1, y1]] = points;
  return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]];
}

/** Replace the children of the SVG element `parent` with a polygon for each of `regions`. */
function drawRegions(parent, regions, activeRegion = null) {
  parent.replaceChildren(...regions.map((region) => {
    const polygon = document.createElementNS(parent.namespaceURI, "polygon");
    polygon.setAttribute("points", getCorners(region).join(" "));
    polygon.setAttribute("class", `region ${region.kind}${activeRegion && region !== activeRegion ? " inactive" : ""}`);
    return polygon;
  }));
}

class RegionCanvas {
  /**
   * @param {HTMLElement} root Contains the picture and the drawing tools.
   * @param {() => void} onChange Called after the user has changed `activeRegion`.
   */
  constructor(root, onChange) {
    Object.assign(this, { root, onChange, svg: $("svg", root), frameSize: [1, 1], regions: [], activeRegion: null });
    for (const radio of $$("[name=shape]", root)) radio.onchange = () => this.setPoints([], radio.value);
    $(".region-clear", root).onclick = () => this.setPoints([]);
    $(".region-undo", root).onclick = () => this.setPoints(this.activeRegion.points.slice(0, -1));
    this.addPointerListeners();
  }

  /** Show `pictureUrl`, which is a whole frame of `frameSize` display pixels. */
  setPicture(pictureUrl, frameSize) {
    this.frameSize = frameSize;
    $("img", this.root).src = pictureUrl;
    setFrameSize(this.root, frameSize);
  }

  /** Draw `regions`. The pointer edits `activeRegion`, which is one of them or null. */
  render(regions = this.regions, activeRegion = this.activeRegion) {
    Object.assign(this, { regions, activeRegion });
    const { root } = this, { shape, points = [] } = activeRegion ?? {};
    drawRegions($("g", root), regions, activeRegion);
    $(".handles", root).setAttribute("d", getCorners({ shape, points }).map((corner) => `M${corner}h0.001`).join(""));
    root.classList.toggle("editing", Boolean(activeRegion));
    for (const radio of $$("[name=shape]", root)) Object.assign(radio, { checked: radio.value === shape, disabled: !activeRegion });
    $(".region-clear", root).disabled = $(".region-undo", root).disabled = !points.length;
    $(".region-undo", root).hidden = shape !== "polygon";
    $(".region-hint", root).textContent = REGION_HINTS[shape] ?? "";
  }

  /** Change the active region. */
  setPoints(points, shape = this.activeRegion.shape) {
    Object.assign(this.activeRegion, { points, shape });
    this.render();
    this.onChange();
  }

  addPointerListeners() {
    const stage = $(".stage", this.root); // it is larger than the picture, so that a drag can start beyond an edge
    let draggedIndex = null;
    const getPoint = ({ clientX, clientY }) => {
      const { left, top, width, height } = this.svg.getBoundingClientRect();
      return [(clientX - left) / width, (clientY - top) / height].map((fraction, axis) => Math.round(clamp(fraction, 0, 1) * this.frameSize[axis]));
    };
    stage.onpointerdown = (event) => {
      if (!event.isPrimary || event.button || !this.activeRegion) return;
      stage.setPointerCapture(event.pointerId);
      const corners = getCorners(this.activeRegion), point = getPoint(event), scale = this.svg.getBoundingClientRect().width / this.frameSize[0];
      const distances = corners.map(([x, y]) => scale * Math.hypot(x - point[0], y - point[1])), minDistance = Math.min(...distances);
      const handleIndex = minDistance < (MAX_HANDLE_DISTANCE_PIXELS[event.pointerType] ?? 10) ? distances.indexOf(minDistance) : null;
      const isRectangle = this.activeRegion.shape === "rectangle";
      if (isRectangle) this.setPoints(handleIndex === null ? [point, point] : [corners[(handleIndex + 2) % 4], corners[handleIndex]]);
      else if (handleIndex === null) this.setPoints([...corners, point]);
      draggedIndex = isRectangle ? 1 : (handleIndex ?? corners.length);
    };
    stage.onpointermove = (event) => event.isPrimary && draggedIndex !== null && this.setPoints(this.activeRegion.points.with(draggedIndex, getPoint(event)));
    stage.onpointerup = stage.onpointercancel = () => (draggedIndex = null);
  }
}

// Entry point: builds the components from the page's data, and owns the selection.
//
// An "item" is an event, a near miss or a search's match. A normalized score is score / the scan's
// threshold. An item's own times are in its recording; `axisRange` and `axisPeak` are on its camera's axis.

const ORDERS = {
  rank: { description: "best match first", compare: (a, b) => a.index - b.index },
  score: { description: "highest score first", compare: (a, b) => b.normalizedScore - a.normalizedScore || a.index - b.index },
  time: { description: "in time order", compare: (a, b) => (sharesAxis(a.camera, b.camera) ? a.axisRange[0] - b.axisRange[0] : a.camera.axisIndex - b.camera.axisIndex) || a.index - b.index },
};

/** Link the cameras, recordings and items of `data` to each other, and put their times on the cameras' axes. */
function linkPageData({ cameras, items, isSearch }) {
  cameras.forEach((camera, index) => {
    const toAxis = (ranges) => ranges.map((range) => range.map((time) => time + camera.epoch)), clock = new Clock(camera.utcOffsets.map(([time, offset]) => [time + camera.epoch, offset]));
    const [extent] = toAxis([camera.extent]), scannedRanges = toAxis(camera.scannedRanges), bounds = [-Infinity, ...scannedRanges.flat(), Infinity];
    const unscannedRanges = isSearch ? [] : [...scannedRanges, null].map((_, i) => bounds.slice(2 * i, 2 * i + 2));
    Object.assign(camera, { clock, extent, unscannedRanges, sampledRanges: toAxis(camera.sampledRanges), axisIndex: clock.isWallClock ? -1 : index, items: [] });
    for (const recording of camera.recordings) recording.offset += camera.epoch;
  });
  items.forEach((item, index) => {
    const camera = cameras[item.cameraIndex], recording = camera.recordings[item.recordingIndex];
    const axisRange = (item.isChange ? [item.peak, item.peak] : [item.start, item.end]).map((time) => recording.offset + time);
    camera.items.push(Object.assign(item, { index, camera, recording, axisRange, axisPeak: recording.offset + item.peak, hasThreshold: !isSearch }));
  });
}

class ReviewApp {
  /** @param {object} data The JSON from `build_page_data` in data.py. */
  constructor(data) {
    linkPageData(data);
    const { cameras, items, isSearch } = data, filter = new ItemFilter(() => this.render());
    Object.assign(this, { cameras, items: [...items], isSearch, filter, visibleItems: [], selectedItem: null, undoStack: [] });
    document.body.classList.add("ready");
    this.verdicts = new VerdictManager(items, cameras.flatMap((camera) => camera.recordings), () => ($("#storage-warning").hidden = false));
    this.list = new ItemList($("#events ol"), items, (item) => this.openItem(item));
    this.controls = new FilterControls($(".controls"), filter, data);
    this.viewer = new Viewer($("#viewer"), (verdict) => this.markSelectedItem(verdict, true));
    const regionEditor = new RegionEditor($("#region-editor"));
    $$(".camera").forEach((root, index) => {
      const camera = cameras[index], plot = new TimelinePlot($(".timeline canvas", root), camera, !isSearch);
      Object.assign(camera, { root, timeline: new Timeline($(".timeline", root), plot, filter, (item) => this.openItem(item)), heatMap: new HeatMap($(".picture canvas", root), camera.frameSize) });
      $(".picture", root).onclick = () => regionEditor.open(camera, $(".picture img", root).src);
    });
    this.addListeners();
    this.applyOrder();
  }

  addListeners() {
    const zoom = (factor) => (this.selectedItem?.camera ?? this.filter.period?.camera ?? this.filter.camera ?? this.cameras[0])?.timeline.zoom(factor);
    const editVerdicts = (edit) => {
      edit();
      this.undoStack = [];
      this.render();
    };
    const actions = [
      [null, ["n"], () => this.markSelectedItem("normal")],
      [null, ["i"], () => this.markSelectedItem("incident")],
      ["#undo", ["u"], () => this.undoMark()],
      ["#next", ["ArrowRight", "j"], () => this.moveSelection(1)],
      ["#previous", ["ArrowLeft", "k"], () => this.moveSelection(-1)],
      ["#show-viewer", [], () => this.viewer.scrollIntoView()],
      ["#export", ["e"], () => $("#export").disabled || this.verdicts.downloadCsv()],
      ["#use-file", [], () => editVerdicts(() => this.verdicts.resolveConflicts(false))],
      ["#use-browser", [], () => editVerdicts(() => this.verdicts.resolveConflicts(true))],
      ["#import-legacy", [], () => editVerdicts(() => this.verdicts.importLegacyMarks())],
      [null, [" "], () => this.viewer.player.togglePlayback()],
      [null, ["+", "="], () => zoom(0.5)],
      [null, ["-"], () => zoom(2)],
      [null, ["0"], () => zoom(Infinity)],
      [null, ["Escape"], () => this.filter.clear()],
    ];
    for (const [button, , action] of actions) if (button) $(button).onclick = action;
    $("#order").onchange = () => this.applyOrder();
    // Remove focus after a pointer click or a choice, so that the control does not capture keyboard shortcuts.
    addEventListener("click", ({ detail, target }) => detail && target.closest("button, [type=range]")?.blur());
    addEventListener("change", ({ target }) => target.closest("select")?.blur());
    addEventListener("keydown", (event) => {
      const key = getShortcutKey(event), action = actions.find(([, keys]) => keys.includes(key))?.[2];
      if (!action || $("dialog[open]")) return;
      event.preventDefault();
      if (!event.repeat || !"niu".includes(key)) action();
    });
    addEventListener("storage", () => editVerdicts(() => this.verdicts.load()));
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.render();
  }

  applyOrder() {
    this.order = ORDERS[$("#order").value];
    this.list.reorder(this.items.sort(this.order.compare));
    this.selectedItem = null;
    this.render();
  }

  /** Recompute `visibleItems`, and update every component. A hidden selection moves to the next visible item. */
  render() {
    const { filter, isSearch, selectedItem } = this;
    const eligibleItems = this.items.filter((item) => isSearch || filter.matchesThreshold(item));
    const scopedItems = eligibleItems.filter((item) => filter.matchesScope(item));
    const visibleItems = (this.visibleItems = scopedItems.filter((item) => filter.matchesVerdict(item)));
    const reviewedCount = scopedItems.filter((item) => item.verdict).length;
    const noun = (isSearch ? ["match", "matches"] : ["event", "events"])[+(eligibleItems.length !== 1)];
    this.controls.render();
    this.list.render(visibleItems);
    this.showBanners();
    $("#event-count").textContent = `${filter.isActive ? `${formatNumber(visibleItems.length)} of ` : ""}${formatNumber(eligibleItems.length)} ${noun}`;
    $("#no-events").hidden = eligibleItems.length > 0;
    $("#reviewed-count").textContent = `${formatNumber(reviewedCount)} of ${formatNumber(scopedItems.length)} reviewed`;
    Object.assign($("#progress"), { max: scopedItems.length || 1, value: reviewedCount });
    $("#export").disabled = this.verdicts.isEmpty;
    if (scopedItems.length) this.emptyMessage = filter.verdict ? `No ${isSearch ? "match" : "event"} is marked so.` : `Every ${isSearch ? "match" : "event"} is reviewed.`;
    else if (eligibleItems.length) this.emptyMessage = `No ${isSearch ? "matches" : "events"} for this camera and period.`;
    else this.emptyMessage = `No ${noun} in what was scanned.${this.items.length ? " Lower the threshold to see the highest-scoring events." : ""}`;
    const itemsByCamera = Map.groupBy(visibleItems, (item) => item.camera);
    for (const camera of this.cameras) {
      camera.visibleItems = itemsByCamera.get(camera) ?? [];
      camera.root.hidden = (filter.camera ?? camera) !== camera;
      camera.root.classList.toggle("excluded", !filter.includesCamera(camera));
      camera.heatMap.draw(camera.visibleItems);
      $(".count", camera.root).textContent = formatNumber(camera.visibleItems.length);
    }
    const nextItem = visibleItems.find((item) => !selectedItem?.row || this.order.compare(item, selectedItem) >= 0);
    this.selectItem(nextItem ?? visibleItems.at(-1) ?? null, this.cameras);
  }

  showBanners() {
    const conflictCount = new Set(this.verdicts.conflicts.map(({ mark }) => mark)).size;
    for (const [banner, count] of [["#conflicts", conflictCount], ["#legacy", this.verdicts.listPendingLegacyMarks().length]]) {
      $(banner).hidden = !count;
      $(`${banner} b`).textContent = `${count} mark${count === 1 ? "" : "s"}`;
    }
  }

  /** Show `item`, which may be null, and redraw the timelines of `staleCameras`. */
  selectItem(item, staleCameras = new Set([this.selectedItem?.camera, item?.camera].filter(Boolean))) {
    const { visibleItems } = this, position = visibleItems.indexOf(item), lastMark = this.undoStack.at(-1);
    this.selectedItem = item;
    const rankText = position < 0 ? "" : `${this.isSearch ? "Match" : "Event"} ${formatNumber(position + 1)} of ${formatNumber(visibleItems.length)}, ${this.order.description}`;
    this.viewer.showItem(item, rankText, this.emptyMessage);
    this.list.showSelection(item);
    for (const camera of staleCameras) {
      camera.root.classList.toggle("selected", camera === item?.camera);
      camera.timeline.render(camera.visibleItems, item);
    }
    $("#previous").disabled = position <= 0;
    $("#next").disabled = position === visibleItems.length - 1;
    $("#last-mark").hidden = !lastMark;
    $("#last-mark span").textContent = lastMark?.verdict ? `Marked as ${lastMark.verdict}` : "Verdict cleared";
  }

  /** Select `item` at the user's request. That lists it, and brings the viewer on screen. */
  openItem(item) {
    this.undoStack = [];
    if (item.row && !this.visibleItems.includes(item)) this.filter.reveal(item);
    this.selectItem(item);
    this.viewer.scrollIntoView();
  }

  moveSelection(offset) {
    const item = this.visibleItems[this.visibleItems.indexOf(this.selectedItem) + offset];
    if (item) this.openItem(item);
  }

  /** Set `verdict` and select the next item, or clear the verdict if it is "". */
  markSelectedItem(verdict, isClick = false) {
    const item = this.selectedItem;
    if (!item?.row || item.verdictError) return;
    if (!isClick && !this.viewer.isInView) return this.viewer.scrollIntoView();
    this.undoStack.push({ item, verdict, undo: this.verdicts.setVerdict(item, verdict) });
    if (verdict) this.selectedItem = this.visibleItems[this.visibleItems.indexOf(item) + 1] ?? item;
    this.render();
  }

  /** Undo the last mark and return to its item. After the user has moved on, clear the selected item's verdict. */
  undoMark() {
    const { item, undo } = this.undoStack.pop() ?? {};
    if (!item) return void (this.selectedItem?.verdict && this.markSelectedItem(""));
    undo();
    this.selectedItem = item;
    this.render();
    this.viewer.scrollIntoView();
  }
}

const review = new ReviewApp(JSON.parse($("#data").textContent));

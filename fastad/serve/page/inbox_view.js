// The inbox: the events of one status, with verdicts.

const IDLE_MILLISECONDS = 30_000, INPUT_BLOCK_MILLISECONDS = 600, RETRY_MILLISECONDS = 1500;
const EMPTY_LIST_TEXTS = {
  incident: ["No incidents", "Events that you mark as incidents are kept here."],
  normal: ["No events are marked normal", "Each Normal verdict is listed here, where you can undo it."],
  silenced: ["Nothing is silenced", "Events like one that you marked normal are listed here, instead of under New."],
};

class InboxView {
  constructor(root, app) {
    Object.assign(this, { root, app, form: $("form", root), grid: new SightingGrid($(".grid", root), "inbox", app), list: null, parameters: {}, openId: "" });
    this.listRequests = new RequestSlot((message) => this.showListError(message));
    this.lastInputTime = performance.now();
    this.form.onchange = () => navigate({ view: "inbox", parameters: { status: this.parameters.status, ...Object.fromEntries(new FormData(this.form)) } });
    $("#arrivals", root).onclick = () => this.showArrivals();
    app.verdicts.addEventListener("change", ({ detail }) => this.list && this.applyVerdict(detail));
    for (const type of ["pointermove", "pointerdown", "keydown", "scroll"]) addEventListener(type, () => (this.lastInputTime = performance.now()), { passive: true });
    setInterval(() => {
      this.rearrangeIfIdle();
      this.refreshIfIncomplete();
    }, RETRY_MILLISECONDS);
  }

  show(parameters) {
    Object.assign(this, { parameters, list: new EventList(parameters), pendingActions: [], previousCounts: this.app.server.inbox.counts });
    this.form.elements.order.value = parameters.order ?? "";
    this.grid.render([]);
    this.render();
    this.refresh(true);
  }

  hide() {
    this.listRequests.abort();
    this.list = null;
  }

  /** Called when the index's events have changed. */
  onInboxChange() {
    const { counts } = this.app.server.inbox, previous = this.previousCounts;
    this.previousCounts = counts;
    this.hasStatusChanged ||= counts.new < previous.new || ["normal", "incident", "silenced"].some((status) => counts[status] !== previous[status]);
    if (this.isRefreshing) this.isOutdated = true;
    else this.refresh();
  }

  /** Update the list from the server, and then call `onUpdate`. A request in progress is replaced. */
  async refresh(checksMissingEvents = this.hasStatusChanged, onUpdate = null) {
    const { list } = this;
    if (onUpdate) this.pendingActions.push(onUpdate);
    Object.assign(this, { isRefreshing: true, isOutdated: false, hasStatusChanged: false });
    const answers = await this.listRequests.run(async (signal) => {
      try {
        const pages = await list.requestPages(signal);
        return [pages, checksMissingEvents ? await list.requestMissingEvents(pages, signal) : []];
      } finally {
        if (!signal.aborted) this.isRefreshing = false;
      }
    });
    if (!answers) return;
    const arrivalCount = list.arrivalIds.size;
    list.update(...answers);
    if (list.arrivalIds.size > arrivalCount && list.status === "new") this.announce(list.arrivalIds.size - arrivalCount);
    for (const action of this.pendingActions.splice(0)) action();
    this.render();
    this.refreshViewer();
    if (this.isOutdated) this.refresh();
  }

  /** Repeat a failed request, or look for a pending clip, whose arrival does not change the index's revision. */
  refreshIfIncomplete() {
    const { list, app: { viewer, server } } = this;
    if (!list || this.isRefreshing || document.hidden || server.error) return;
    if (this.listRequests.error || [...list.events, viewer.sighting].some((event) => event?.clip_state === "pending")) this.refresh(true);
  }

  /** Show `message` in place of the cards. If there are any, it must not move them. */
  showListError(message) {
    const hasCards = this.list.events.length > 0;
    setTexts(this.root, { ".error": hasCards ? "" : message });
    if (hasCards && message && !this.app.server.error) this.app.toast.show(`This list is not up to date. ${message}`, { isError: true });
  }

  announce(count) {
    $("#announcement").textContent = `${formatCount(count, "new event")}, ${formatNumber(this.app.server.inbox.counts.new)} in all`;
  }

  /** Follow a verdict that was given on this page. */
  applyVerdict({ event, isUndo }) {
    const { list, app: { viewer } } = this, index = list.events.findIndex(({ id }) => id === event.id);
    list.replaceEvent(event);
    if (isUndo) {
      if (this.openId) openDialog(event.id);
      list.ignoreNextArrivals(); // the events that return are not new
      return this.refresh(true, () => {
        list.rearrange();
        this.render();
        this.grid.focus(event.id);
      });
    }
    const leavesViewer = this.openId === event.id && index >= 0 && event.status !== list.status;
    if (this.openId === event.id) viewer.show(event, this.grid);
    // A Normal verdict also silences other cards. They are all removed at once, so that the page moves only once.
    this.refresh(true, () => {
      const position = list.events.slice(0, index).filter(({ status }) => status === list.status).length;
      list.removeStaleEvents();
      list.fillPage();
      this.render();
      if (!leavesViewer || this.openId !== event.id) return;
      const nextEvent = list.events[position] ?? list.events.at(-1);
      if (nextEvent) openDialog(nextEvent.id);
      else closeDialog();
    });
    this.render();
  }

  showArrivals() {
    const { list } = this, arrivalIds = new Set(list.arrivals.keys());
    list.rearrange();
    this.render();
    this.grid.focus(list.events.find(({ id }) => arrivalIds.has(id))?.id);
  }

  /** Sort the arrivals in once nobody is using the page, as on a wall display. */
  rearrangeIfIdle() {
    const { list, grid } = this, isIdle = performance.now() - this.lastInputTime > IDLE_MILLISECONDS && !scrollY && !$(".sighting:hover");
    if (!list?.isDisordered || this.openId || !(isIdle || document.hidden)) return;
    list.rearrange();
    grid.root.inert = true; // a tap that was already on its way must not reach another event
    setTimeout(() => (grid.root.inert = false), INPUT_BLOCK_MILLISECONDS);
    this.render();
  }

  open(id) {
    this.openId = id;
    const event = this.list.events.find((candidate) => candidate.id === id);
    if (event) this.app.viewer.show(event, this.grid);
    this.refreshViewer();
  }

  /** Update the open event, which need not be in the list. Its clip may have been saved since. */
  async refreshViewer() {
    const { openId, app: { viewer } } = this;
    if (!openId) return;
    try {
      const event = await requestJson(getEventPath(openId));
      if (this.list && this.openId === openId) viewer.show(event, this.grid);
    } catch (error) {
      if (!this.list || this.openId !== openId || viewer.sighting?.id === openId) return;
      viewer.showError(error.status === 404 ? "This event is not in the index. Retention may have deleted it, or it has only just begun." : error.message);
    }
  }

  /** Return the event that a verdict key refers to, if any. */
  getKeyTarget() {
    return this.openId ? this.app.viewer.sighting : this.grid.getVisibleSelection();
  }

  render() {
    const { root, list, parameters, app: { server } } = this, { camera, order } = parameters;
    const counts = camera ? server.inbox.cameras[camera] : server.inbox.counts, getPageRoute = (cursor) => ({ view: "inbox", parameters: { ...parameters, cursor } });
    renderState($("#health", root), summarizeCameraStates(server));
    renderCameraOptions(this.form.elements.camera, server.cameras, camera ?? "");
    this.form.elements.camera.hidden = server.cameras.length < 2 && !camera;
    for (const link of $$("a[data-status]", this.form)) {
      const { status } = link.dataset;
      setLink(link, { view: "inbox", parameters: { status: status !== "new" && status, camera, order } });
      link.ariaCurrent = status === list.status ? "true" : null;
      setTexts(link, { span: formatCompactCount(counts?.[status] ?? 0) });
    }
    this.grid.root.dataset.status = list.status;
    this.grid.render(list.events, list.arrivalIds);
    setLink($("#first-page", root), list.cursor && getPageRoute(null));
    setLink($("#next-page", root), list.nextCursor && getPageRoute(list.nextCursor));
    $(".shortcuts", root).hidden = !list.events.length;
    this.renderArrivals();
    this.renderEmptyState();
  }

  renderArrivals() {
    const button = $("#arrivals", this.root), arrivals = [...this.list.arrivals.values()], event = arrivals.at(-1);
    button.hidden = !event;
    if (!event) return;
    setTexts(button, { b: `${arrivals.length}${arrivals.length < PAGE_SIZE ? "" : "+"} just in`, small: `${getTitle(event)} · ${event.camera}` });
    pictureLoader.load($("img", button), event.thumbnail_url);
  }

  /** An empty inbox is good news only for the cameras that are watching, so their states are always beside it. */
  renderEmptyState() {
    const { list, app: { server } } = this, root = $(".empty-state", this.root);
    root.hidden = !list.isLoaded || list.events.length > 0;
    if (root.hidden) return;
    const cameras = server.cameras.filter(({ id }) => id === (list.camera ?? id)), [title, explanation] = this.describeEmptyList(cameras);
    setTexts(root, { h2: title, p: explanation });
    renderCameraStates($("ul", root), list.status === "new" && !list.cursor ? cameras : [], server, true);
  }

  describeEmptyList(cameras) {
    const { list, app: { server } } = this, runningCameras = cameras.filter(({ state }) => state !== "archived");
    const unwatchedCount = runningCameras.filter((camera) => describeCameraState(camera, server).level !== "good").length;
    if (server.error) return ["This list is not up to date", "There may be events that this page has not received."];
    if (list.cursor) return ["No more events on this page", "Go back to the first page for the others."];
    if (list.status !== "new") return EMPTY_LIST_TEXTS[list.status];
    if (!cameras.length) return ["Nothing has been indexed", "This server watches no camera, and its index has no footage."];
    if (!runningCameras.length) return ["No new events in the indexed footage", "This server is not watching these cameras."];
    if (!unwatchedCount) return ["No new events", `${runningCameras.length > 1 ? "Every" : "The"} camera is watching. Events appear here as they happen.`];
    if (runningCameras.length === 1) return ["No new events, but the camera may be missing some", "It detects events only while it is watching."];
    return [`No new events, but ${unwatchedCount} of ${runningCameras.length} cameras may be missing some`, "A camera detects events only while it is watching."];
  }
}

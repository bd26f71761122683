// Entry point: builds the views, follows the route, and handles the keyboard.
//
// A view has `show(parameters)`, and `render()`, which is called when the server's state changes.
// It may have `hide()`, and `open(id)` for its dialog.

class App {
  constructor() {
    const toast = new Toast($("#toast"));
    Object.assign(this, { toast, server: new ServerState(), verdicts: new VerdictHistory(toast), view: null, viewKey: "" });
    this.viewer = new Viewer($("#viewer"), this);
    this.regionDialog = new RegionDialog($("#region-dialog"), this);
    const viewClasses = { inbox: InboxView, search: SearchView, recap: RecapView, cameras: CamerasView };
    this.views = Object.fromEntries(VIEW_NAMES.map((name) => [name, new viewClasses[name]($(`#${name}-view`), this)]));
    $("#undo").onclick = () => this.verdicts.undo();
    $("#connection button").onclick = () => location.reload();
    this.server.addEventListener("connection", () => this.renderConnection());
  }

  async start() {
    const { server, views: { inbox } } = this;
    await server.start();
    for (const type of ["inbox", "cameras", "server", "connection"]) server.addEventListener(type, () => this.render());
    for (const type of ["inbox", "connection"]) server.addEventListener(type, () => this.view === inbox && !server.error && inbox.onInboxChange());
    addEventListener("hashchange", () => this.followRoute());
    addEventListener("keydown", (event) => this.handleKey(event));
    addEventListener("pointerdown", () => document.body.classList.remove("uses-keyboard"));
    this.followRoute();
  }

  followRoute() {
    const route = getRoute(), view = this.views[route.view], viewKey = formatRoute({ ...route, openId: "" });
    if (!route.openId || view !== this.view) {
      this.views.inbox.openId = "";
      for (const dialog of [this.viewer, this.regionDialog]) dialog.close();
    }
    if (viewKey !== this.viewKey) {
      const previousView = this.view;
      if (view !== previousView) previousView?.hide?.();
      Object.assign(this, { view, viewKey });
      for (const other of Object.values(this.views)) other.root.hidden = other !== view;
      if (view !== previousView || view === this.views.inbox) scrollTo(0, 0);
      if (previousView && view !== previousView) $("h1", view.root).focus();
      view.show(route.parameters);
    }
    if (route.openId) view.open?.(route.openId);
    this.render();
  }

  render() {
    const { server } = this, newCount = server.inbox.counts.new, viewName = getRoute().view;
    const faultyCount = server.cameras.filter((camera) => describeCameraState(camera, server).level === "bad").length;
    document.title = `${newCount ? `(${formatCompactCount(newCount)}) ` : ""}${capitalize(viewName)} · fastad`;
    for (const link of $$("[data-view]")) link.ariaCurrent = link.dataset.view === viewName ? "page" : null;
    setTexts(document, { "[data-view=inbox] .badge": newCount ? formatCompactCount(newCount) : "", "[data-view=cameras] .badge": faultyCount || "" });
    renderCameraStates($("#camera-states"), server.cameras, server);
    $("#read-only").hidden = !server.capabilities.is_read_only;
    if ($("#guide")) renderDemoGuide($("#guide"), server);
    this.view.render();
    if (this.viewer.sighting) this.viewer.render();
  }

  renderConnection() {
    const { error } = this.server, root = $("#connection"), isSignedOut = error?.status === 401;
    root.hidden = !error;
    if (!error) return;
    setTexts(root, { span: isSignedOut ? "Your login has expired, so this page is not up to date." : `${error.message} This page is not up to date, and keeps trying.` });
    $("button", root).hidden = !isSignedOut;
  }

  handleKey(event) {
    const { view, viewer, verdicts } = this, key = getShortcutKey(event), isViewerOpen = viewer.root.open;
    document.body.classList.add("uses-keyboard");
    if (!view.grid || this.regionDialog.root.open) return;
    const move = (offset) => (isViewerOpen ? viewer : view.grid).moveSelection(offset);
    const mark = (verdict) => {
      const target = view.getKeyTarget?.();
      if (target && !event.repeat) verdicts.setVerdict(target, verdict);
    };
    const actions = {
      n: () => mark("normal"), i: () => mark("incident"), u: () => event.repeat || verdicts.undo(),
      ArrowRight: () => move(1), j: () => move(1), ArrowLeft: () => move(-1), k: () => move(-1),
      " ": isViewerOpen && (() => viewer.player.togglePlayback()),
      Enter: !isViewerOpen && event.target.matches("body, h1") && view.grid.selectedId && (() => openDialog(view.grid.selectedId)),
    };
    if (!actions[key]) return;
    event.preventDefault();
    actions[key]();
  }
}

window.app = new App();
window.app.start();

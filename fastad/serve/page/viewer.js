// The dialog that shows one sighting: its clip, its details and its verdict.

const CLIP_NOTES = { ready: "Loading the clip…", pending: "The clip is being recorded, and will play here shortly after the event ends.", missing: "No clip of this was saved, or it has been deleted." };

class Viewer extends RouteDialog {
  constructor(root, app) {
    super(root);
    Object.assign(this, { app, sighting: null, grid: null, clipError: "", player: new Player($(".player", root)), controls: new VerdictControls($(".verdict-controls", root), app) });
    $("#previous", root).onclick = () => this.moveSelection(-1);
    $("#next", root).onclick = () => this.moveSelection(1);
    root.onclick = ({ target }) => target === root && closeDialog(); // the backdrop
    this.player.video.onloadedmetadata = () => this.render();
    this.player.video.onerror = () => this.explainClipError();
  }

  get hasClip() { return this.sighting.clip_state === "ready" && !this.clipError; }

  /** Show `sighting`, with its neighbors in `grid` as the previous and the next. An update does not interrupt its clip. */
  show(sighting, grid) {
    const previous = this.sighting, isSame = previous?.id === sighting.id;
    Object.assign(this, { sighting, grid, clipError: isSame ? this.clipError : "" });
    this.open();
    if (!isSame || sighting.clip_state !== previous.clip_state || getPictureUrl(sighting) !== getPictureUrl(previous)) this.loadClip();
    // Only a single event's answer has the boxes, so they may arrive after the clip has started.
    if (sighting.clip_boxes?.length && this.player.clip.videoUrl) this.player.clip.trajectory = sighting.clip_boxes.map(([time, ...box]) => [time, ...normalizeBox(box, sighting.frame_size)]);
    this.render();
  }

  /** Show `message` in place of a sighting. */
  showError(message) {
    this.sighting = null;
    this.open();
    this.player.load(null);
    this.controls.render(null);
    this.root.classList.add("failed");
    setTexts(this.root, { "#viewer-title": message, "#viewer-position": "" });
  }

  loadClip() {
    const { sighting } = this;
    this.player.load({
      posterUrl: getPictureUrl(sighting),
      videoUrl: this.hasClip && sighting.clip_url,
      frameSize: sighting.frame_size,
      trajectory: [],
      isContinuous: true,
      getSourceTime: (videoTime) => videoTime ?? -Infinity, // the poster has its box drawn on it
      formatTime: (time) => formatTimecode(time, 0).slice(3),
    });
    this.root.style.setProperty("--aspect-ratio", sighting.frame_size[0] / sighting.frame_size[1]);
  }

  render() {
    const { root, sighting, grid: { sightings } } = this, index = sightings.findIndex(({ id }) => id === sighting.id);
    root.classList.remove("failed");
    setTexts(root, {
      "#viewer-title": getTitle(sighting), "#viewer-position": index < 0 ? "" : `${index + 1} of ${sightings.length} on this page`,
      "dd.camera": sighting.camera, "dd.time": sighting.time && formatTime(sighting.time), "dd.duration": formatSightingDuration(sighting),
      "dd.score": sighting.score.toFixed(1), "dd.file": sighting.file && `${sighting.file} at ${formatTimecode(sighting.start, 0)}`,
      "#clip-note": this.clipError || (this.player.video.readyState ? "" : CLIP_NOTES[sighting.clip_state]),
      "#teaching": sighting.status === "incident" ? describeTeaching(this.app.server.cameras.find(({ id }) => id === sighting.camera_id)) : "",
    });
    Object.assign($("#download", root), { hidden: !this.hasClip, href: sighting.clip_url, download: `${sighting.id}.mp4` });
    $("#previous", root).disabled = index <= 0;
    $("#next", root).disabled = index < 0 || index === sightings.length - 1;
    if (!root.contains(document.activeElement) || document.activeElement.disabled) root.focus();
    if (index >= 0) this.grid.select(sighting.id);
    this.controls.render(sighting);
  }

  /** A video element does not tell why it failed, so ask the server. */
  async explainClipError() {
    const { id, clip_url: url } = this.sighting, response = await fetch(url, { headers: { Range: "bytes=0-0" } }).catch(() => null);
    const { detail } = (await response?.json().catch(() => null)) ?? {};
    if (id !== this.sighting?.id) return;
    this.clipError = `The clip cannot be played: ${detail ?? (response ? "this browser could not decode it" : "the server cannot be reached")}.`;
    this.loadClip();
    this.render();
  }

  moveSelection(offset) {
    const sightings = this.sighting ? this.grid.sightings : [], index = sightings.findIndex(({ id }) => id === this.sighting.id);
    if (index >= 0 && sightings[index + offset]) openDialog(sightings[index + offset].id);
  }

  close() {
    const wasShown = this.sighting;
    this.sighting = null;
    this.player.load(null);
    super.close();
    if (wasShown) this.grid.focus(this.grid.selectedId);
  }
}

// The cameras: each one's health, latest picture and regions.

const CAMERA_PICTURE_INTERVAL_SECONDS = 4;

function describeCamera(camera) {
  const { state, since, fps, frame_size: frameSize, dropped_frame_count: droppedCount, reconnection_count: reconnectionCount, first_time: firstTime, last_time: lastTime } = camera;
  return [
    frameSize?.join(" × "),
    fps && `${+fps.toFixed(1)} fps`,
    droppedCount && `${formatCount(droppedCount, "frame")} dropped`,
    reconnectionCount && formatCount(reconnectionCount, "reconnection"),
    state === "archived" ? lastTime && formatTimeRange(firstTime, lastTime) : formatSince(since),
  ].filter(Boolean).join(" · ");
}

class CamerasView {
  constructor(root, app) {
    Object.assign(this, { root, app });
  }

  show() {
    this.render();
  }

  render() {
    const { root, app: { server } } = this;
    renderState($("header .state", root), summarizeCameraStates(server));
    renderChildren($(".grid", root), server.cameras, () => cloneTemplate("camera-card"), (card, camera) => this.updateCard(card, camera));
    $(".empty-state", root).hidden = server.cameras.length > 0;
  }

  updateCard(card, camera) {
    const { server } = this.app, { id } = camera, hasPicture = Boolean(camera.picture_url);
    const isLive = !server.error && (camera.state === "watching" || camera.state === "warming_up");
    const pictureAge = camera.last_frame_time ? `Last picture: ${formatTime(camera.last_frame_time)}` : "";
    renderState($(".state", card), describeCameraState(camera, server));
    setTexts(card, {
      ".name": camera.name, ".cause": camera.cause && formatSentence(camera.cause), ".facts": capitalize(describeCamera(camera)),
      ".regions-note": camera.regions && camera.regions_problem && formatSentence(camera.regions_problem),
      ".tag": !hasPicture || camera.state === "archived" ? "" : isLive ? "Live" : pictureAge, ".events": camera.counts.new ? `${formatCompactCount(camera.counts.new)} new` : "Events",
      ".teaching": camera.teaching?.state !== "off" || camera.counts.incident ? describeTeaching(camera) : "",
    });
    Object.assign($("progress", card), { hidden: !isLive || camera.warm_up_fraction === null, value: camera.warm_up_fraction ?? 0 });
    $(".teaching", card).classList.toggle("failed", camera.teaching?.state === "failed");
    card.classList.toggle("disconnected", !isLive && camera.state !== "archived");
    $(".picture", card).classList.toggle("missing", !hasPicture);
    setLink($(".events", card), { view: "inbox", parameters: { camera: id } });
    setLink($(".search", card), { view: "search", parameters: { camera: id } });
    $(".regions", card).hidden = Boolean(camera.regions_problem);
    linkToDialog($(".regions", card), "cameras", id);
    for (const link of $$("a", card)) link.ariaLabel = `${link.textContent}: ${camera.name}`;
    if (!hasPicture) return;
    setFrameSize(card, camera.regions?.frame_size ?? camera.frame_size);
    drawRegions($("svg", card), listRegions(camera));
    pictureLoader.load($("img", card), getCameraPictureUrl(camera, CARD_PICTURE_WIDTH, CAMERA_PICTURE_INTERVAL_SECONDS));
  }

  open(id) {
    const camera = this.app.server.cameras.find((candidate) => candidate.id === id);
    if (camera && !camera.regions_problem) this.app.regionDialog.show(camera);
    else closeDialog();
    this.render();
  }
}

// The selected item: its preview or its before and after pictures, its details and its verdict.

const MIN_VISIBLE_STAGE_FRACTION = 0.5;

/** Format `time`, in seconds of the recording of `item`, on the wall clock if there is one. */
function formatItemTime({ camera: { clock }, recording }, time, decimals = clock.isWallClock ? 0 : 1) {
  return clock.format(time + (clock.isWallClock ? recording.offset : 0), decimals);
}

function createVideoUrl({ index }) {
  const bytes = Uint8Array.from(atob($(`#video-${index}`).textContent), (character) => character.charCodeAt(0));
  return URL.createObjectURL(new Blob([bytes], { type: "video/mp4" }));
}

/** Return the player's `Clip` for `item`. Without a preview, it has only the thumbnail. */
function createClip(item) {
  const { preview, frameSize, isCropped, ownerTrajectory } = item, posterTime = item.images.length === 2 ? item.end : item.peak;
  return {
    frameSize, isCropped, ownerTrajectory,
    posterUrl: item.images.at(-1).src,
    videoUrl: preview && createVideoUrl(item),
    speed: preview?.speed,
    trajectory: item.hasBox ? item.trajectory.map((point) => point.toSpliced(1, 1)) : [],
    isContinuous: item.isObject,
    distantOpacity: item.camera.isLive ? 0 : 0.25, // an alert may have a box only at its peaks
    getSourceTime: (videoTime) => (videoTime === null ? posterTime : (preview.frameTimes[Math.floor(videoTime / preview.frameDuration + 1e-3)] ?? preview.frameTimes.at(-1))),
    formatTime: (time) => formatItemTime(item, time, 1),
  };
}

class Viewer {
  /**
   * @param {HTMLElement} root
   * @param {(verdict: string) => void} onVerdict As for `VerdictButtons`.
   */
  constructor(root, onVerdict) {
    Object.assign(this, { root, player: new Player($(".player", root)), verdictButtons: new VerdictButtons(root, onVerdict), item: null, stage: $(".stage", root) });
    for (const tab of $$(".tabs button", root)) tab.onclick = () => this.showTab(tab.value);
    $(".comparison", root).onclick = ({ currentTarget }) => currentTarget.classList.toggle("zoomed");
    const updateVisibility = () => root.classList.toggle("out-of-view", !this.isInView);
    for (const type of ["scroll", "resize"]) addEventListener(type, updateVisibility);
  }

  /** Whether enough of the picture is on screen for a verdict to refer to it. */
  get isInView() {
    const { top, bottom, height } = this.stage.getBoundingClientRect(), minTop = parseFloat(getComputedStyle(this.root).scrollMarginTop);
    return Math.min(bottom, innerHeight) - Math.max(top, minTop) >= MIN_VISIBLE_STAGE_FRACTION * Math.min(height, innerHeight - minTop);
  }

  /** Scroll the page, if part of the picture is off screen. */
  scrollIntoView() {
    const { top, bottom } = this.stage.getBoundingClientRect();
    if (top < parseFloat(getComputedStyle(this.root).scrollMarginTop) - 1 || bottom > innerHeight) this.root.scrollIntoView();
  }

  /** Show the "comparison" of the item's two images, or its "player". */
  showTab(name) {
    const { root, item } = this;
    for (const tab of $$(".tabs button", root)) tab.ariaPressed = tab.value === name;
    $(".comparison", root).hidden = name !== "comparison";
    this.player.load(name === "player" && item?.images.length ? createClip(item) : null);
  }

  /** Show `item` under the heading `rankText`, or `emptyMessage` if `item` is null. */
  showItem(item, rankText, emptyMessage) {
    const { root } = this, conflict = item?.conflict;
    root.classList.toggle("empty", !item);
    $(".viewer-message", root).textContent = item ? (item.images.length ? "" : `No picture: ${item.previewError}.`) : emptyMessage;
    $("#rank", root).textContent = rankText;
    $("#conflict", root).textContent = conflict ? `Conflict: ${conflict.fileVerdict} in the verdict file, ${conflict.browserVerdict || "unmarked"} in this browser.` : "";
    this.verdictButtons.render(item?.verdict, Boolean(item?.row) && !item.verdictError);
    if (item === this.item) return;
    this.item = item;
    const hasComparison = item?.images.length === 2;
    $(".tabs", root).hidden = !(hasComparison && item.preview);
    this.showTab(hasComparison ? "comparison" : "player");
    if (hasComparison) this.showComparison(item);
    if (item) this.showDetails(item);
  }

  showComparison(item) {
    const comparison = $(".comparison", this.root), [left, top, width, height] = item.spot;
    comparison.classList.remove("zoomed");
    comparison.style.setProperty("--zoom-shift", [left + width / 2, top + height / 2].map((center) => `${50 - 100 * center}%`).join());
    $$("figure", comparison).forEach((figure, index) => {
      $("img", figure).src = item.images[index].src;
      $("time", figure).textContent = formatItemTime(item, index ? item.end : item.start);
      positionBox($(".box", figure), item.spot);
      figure.classList.toggle("cropped", Boolean(item.isCropped));
    });
  }

  showDetails(item) {
    const { root } = this, { camera, recording } = item;
    const fields = {
      reason: item.reason,
      "camera-name": camera.name,
      "start-time": formatItemTime(item, item.isChange ? item.peak : item.start),
      duration: item.isChange ? "" : item.durationText,
      score: item.scoreText && item.scoreText + (item.normalizedScore < 1 && item.hasThreshold ? ", under the scan's threshold" : ""),
      file: item.verdictError ? "" : (recording.displayName ?? recording.path) + (camera.clock.isWallClock ? ` at ${formatTimecode(item.isChange ? item.peak : item.start)}` : ""),
      "event-id": item.id,
      "verdict-error": item.verdictError && `A verdict needs the event's video, but ${item.verdictError}.`,
      "preview-error": item.isCropped && `These are the index's thumbnails: ${item.previewError}.`,
    };
    for (const [id, text] of Object.entries(fields)) $(`#${id}`, root).textContent = text || "";
    $("#owner-legend", root).hidden = !item.ownerTrajectory || Boolean(item.isCropped);
    root.style.setProperty("--aspect-ratio", item.frameSize[0] / item.frameSize[1]);
  }
}

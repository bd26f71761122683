// Video player whose boxes and clock follow the source time of the displayed frame.

const MAX_BOX_AGE_SECONDS = 0.35;

/** Return the row of `trajectory` at `time`, by linear interpolation. Beyond its ends, it is constant. */
function interpolateTrajectory(trajectory, time) {
  const index = trajectory.findIndex((point) => point[0] >= time);
  if (index <= 0) return trajectory.at(index);
  const [before, after] = trajectory.slice(index - 1), weight = (time - before[0]) / (after[0] - before[0]);
  return before.map((value, i) => value + weight * (after[i] - value));
}

/**
 * @typedef {object} Clip
 * @property {string} posterUrl
 * @property {string} [videoUrl] Without it, only the poster is shown.
 * @property {number[]} frameSize The width and height, in pixels.
 * @property {boolean} [isCropped] Whether the poster is only a part of the frame, so that no box is drawn.
 * @property {number} [speed] Source seconds per second of the video.
 * @property {(videoTime: ?number) => number} getSourceTime It gets null for the poster.
 * @property {(time: number) => string} formatTime
 * @property {number[][]} trajectory Rows of [time, left, top, width, height], in fractions of the frame.
 * @property {boolean} [isContinuous] Whether the box moves continuously between those rows.
 * @property {number} [distantOpacity] Of the box, at a time for which there is none.
 * @property {number[][]} [ownerTrajectory] Of the object that left or removed this one, in pixels.
 */

class Player {
  /** @param {HTMLElement} root Contains the video, its overlays and its controls. */
  constructor(root) {
    Object.assign(this, { root, clip: null, video: $("video", root), seekBar: $("#seek", root) });
    const { video } = this;
    video.onclick = $("#play", root).onclick = () => this.togglePlayback();
    video.onplay = video.onpause = video.onseeked = () => this.updateOverlay();
    this.seekBar.oninput = ({ target }) => {
      video.pause();
      video.currentTime = target.value * (video.duration || 0);
    };
  }

  togglePlayback() {
    if (!this.clip?.videoUrl) return;
    if (this.video.paused) this.video.play().catch(() => {}); // autoplay may need a user gesture
    else this.video.pause();
  }

  /** Load and play `clip`, or hide the player if it is null. A previous object URL is revoked. */
  load(clip) {
    const { root, video } = this, previousUrl = video.src;
    this.clip = clip;
    root.hidden = !clip;
    if (previousUrl.startsWith("blob:")) setTimeout(() => URL.revokeObjectURL(previousUrl), 5000);
    video.removeAttribute("src");
    video.load();
    if (!clip) return;
    video.poster = clip.posterUrl;
    $(".playback-controls", root).hidden = !clip.videoUrl;
    root.classList.toggle("cropped", Boolean(clip.isCropped));
    this.showOwnerPath(clip);
    setFrameSize(root, clip.frameSize);
    if (clip.videoUrl) {
      video.src = clip.videoUrl;
      $("#speed", root).textContent = clip.speed > 1.05 ? `${clip.speed.toFixed(1)}×` : "";
      if (!matchMedia("(prefers-reduced-motion)").matches) this.togglePlayback();
    }
    this.updateOverlay();
  }

  /** Draw the ground path of the object that left or removed the one of the clip, if there is one. */
  showOwnerPath({ ownerTrajectory = [] }) {
    const groundPoints = ownerTrajectory.map(([, x, y, width, height]) => [x + width / 2, y + height]);
    // A running median removes the jumps of a box whose lower part is hidden.
    const smoothedPoints = groundPoints.map((_, index) => {
      const radius = Math.min(3, index, groundPoints.length - 1 - index), neighbors = groundPoints.slice(index - radius, index + radius + 1);
      return [0, 1].map((axis) => neighbors.map((point) => point[axis]).sort((a, b) => a - b)[radius]);
    });
    $(".owner-path", this.root).setAttribute("points", smoothedPoints.join(" "));
  }

  /** Call `showTime` for each new frame, while the video plays. */
  updateOverlay(previousTime) {
    const { root, clip, video } = this;
    cancelAnimationFrame(this.animationFrameId);
    $("#play", root).classList.toggle("paused", video.paused);
    if (!clip) return;
    const time = clip.getSourceTime(video.played.length || video.currentTime ? video.currentTime : null);
    if (time !== previousTime) this.showTime(time);
    if (!video.paused) this.animationFrameId = requestAnimationFrame(() => this.updateOverlay(time));
  }

  /** Set the boxes, the seek bar and the clock to the source time `time`. */
  showTime(time) {
    const { root, clip, video } = this, { trajectory, ownerTrajectory } = clip, box = $(".box", root), ownerBox = $(".owner-box", root);
    const getTimeDistance = (point) => Math.abs(point[0] - time);
    const isSpanned = (points) => points[0][0] <= time && time <= points.at(-1)[0];
    box.hidden = !trajectory.length;
    if (trajectory.length) {
      const point = trajectory.reduce((nearest, candidate) => (getTimeDistance(candidate) < getTimeDistance(nearest) ? candidate : nearest));
      const isTracked = clip.isContinuous && isSpanned(trajectory);
      positionBox(box, (isTracked ? interpolateTrajectory(trajectory, time) : point).slice(1));
      box.style.opacity = isTracked || getTimeDistance(point) < MAX_BOX_AGE_SECONDS ? 1 : (clip.distantOpacity ?? 0);
    }
    ownerBox.hidden = !(ownerTrajectory && isSpanned(ownerTrajectory));
    if (!ownerBox.hidden) positionBox(ownerBox, normalizeBox(interpolateTrajectory(ownerTrajectory, time).slice(1), clip.frameSize));
    this.seekBar.value = video.currentTime / video.duration || 0;
    $("#position", root).textContent = clip.formatTime(time);
  }
}

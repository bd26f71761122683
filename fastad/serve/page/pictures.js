// Loading of pictures. The server may have to decode a video for one, and a browser has only six
// connections to it, so a few are requested at a time, and a verdict or a poll never waits behind them.

const CARD_PICTURE_WIDTH = 640, MAX_PICTURE_REQUEST_COUNT = 2, PICTURE_PRELOAD_PIXELS = 400;
const PLACEHOLDER_DELAY_MILLISECONDS = 400, PICTURE_RETRY_MILLISECONDS = 15_000;

class PictureLoader {
  #pendingUrls = new Map(); // by image
  #loadingImages = new Set();

  constructor() {
    document.addEventListener("visibilitychange", () => this.#startRequests());
    for (const type of ["scroll", "resize", "hashchange"]) addEventListener(type, () => requestAnimationFrame(() => this.#startRequests()));
  }

  /** Load `url` into `image` once that is near the screen. Until then, and if that fails, it keeps its previous picture, or shows `placeholderUrl`. */
  load(image, url, placeholderUrl) {
    if (image.requestedUrl === url) return;
    if (placeholderUrl) setTimeout(() => image.src || Object.assign(image, { loading: "lazy", src: placeholderUrl, className: "placeholder-image" }), PLACEHOLDER_DELAY_MILLISECONDS);
    image.requestedUrl = url;
    this.#pendingUrls.set(image, url);
    queueMicrotask(() => this.#startRequests()); // after the caller has added the image to the page
  }

  #startRequests() {
    for (const [image, url] of this.#pendingUrls) {
      if (!image.isConnected) this.#pendingUrls.delete(image);
      if (this.#loadingImages.size >= MAX_PICTURE_REQUEST_COUNT) return;
      const { top, bottom, width } = image.getBoundingClientRect();
      if (width && !document.hidden && bottom > -PICTURE_PRELOAD_PIXELS && top < innerHeight + PICTURE_PRELOAD_PIXELS && !this.#loadingImages.has(image)) this.#request(image, url);
    }
  }

  async #request(image, url) {
    this.#pendingUrls.delete(image);
    this.#loadingImages.add(image);
    const loader = Object.assign(new Image(), { src: url }), isLoaded = await loader.decode().then(() => true, () => false);
    if (isLoaded) Object.assign(image, { src: url, className: "" });
    else setTimeout(() => (image.requestedUrl = null), PICTURE_RETRY_MILLISECONDS);
    image.parentElement.classList.toggle("missing", !image.src);
    this.#loadingImages.delete(image);
    this.#startRequests();
  }
}

const pictureLoader = new PictureLoader();

/** Return the URL of the picture of an event or a track. The server's choice of picture can improve until the clip is saved, so the URL changes a few times. */
function getPictureUrl({ picture_url: url, clip_state: clipState, duration }, width) {
  return addQuery(url, { width, pending: clipState === "pending" && Math.ceil(Math.log2(2 + duration)) });
}

/** Return the URL of the latest picture of `camera`. With each new frame it changes, at most every `intervalSeconds`. */
function getCameraPictureUrl(camera, width, intervalSeconds = 1) {
  return addQuery(camera.picture_url, { width, time: Math.floor(Date.parse(camera.last_frame_time ?? camera.last_time) / 1000 / intervalSeconds) });
}

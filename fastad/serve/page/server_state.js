// Requests to the JSON API, and polling of the server's state.

const POLL_INTERVAL_MILLISECONDS = { inbox: 400, cameras: 1500, server: 15_000 };
const HIDDEN_POLL_INTERVAL_MILLISECONDS = 15_000, MIN_POLL_PAUSE_MILLISECONDS = 100, POLL_TIMEOUT_MILLISECONDS = 10_000;

/** A JSON reviver that lets the page work behind a proxy that serves it under a path. */
const makeUrlRelative = (key, value) => (key.endsWith("_url") && value ? `.${value}` : value);

/**
 * Return the JSON of `api/PATH`, with the query `parameters`. Other options are those of `fetch`.
 * @throws {Error} With a sentence for the user, and the HTTP `status`, which is 0 without a response.
 */
async function requestJson(path, { parameters = {}, json, ...options } = {}) {
  if (json) Object.assign(options, { body: JSON.stringify(json), headers: { "Content-Type": "application/json" } });
  const response = await fetch(`api/${path}${formatQuery(parameters)}`, options).catch(() => null);
  const body = await response?.text().then((text) => JSON.parse(text, makeUrlRelative)).catch(() => null);
  if (response?.ok && body) return body;
  const message = typeof body?.detail === "string" ? body.detail : response ? `the server answered with status ${response.status}` : "the server cannot be reached";
  throw Object.assign(new Error(formatSentence(message)), { status: response?.status ?? 0 });
}

/** Sends the requests of one view. Each replaces the previous one, whose late answer would be outdated. */
class RequestSlot {
  /** @param {(message: string) => void} showError Gets why a request failed, or "" if it did not. */
  constructor(showError) {
    Object.assign(this, { showError, error: null, controller: null });
  }

  abort() {
    this.controller?.abort();
    this.error = null;
  }

  /** Return the result of `send(signal)`, or null if it failed or was replaced. */
  async run(send) {
    this.abort();
    const { signal } = (this.controller = new AbortController());
    const [result, error] = await send(signal).then((value) => [value], (reason) => [null, reason]);
    if (signal.aborted) return null;
    this.error = error;
    this.showError(error?.message ?? "");
    return result;
  }
}

/** The latest answers of the polled routes. It dispatches an event with a route's name when that changes, and "connection" when `error` does. */
class ServerState extends EventTarget {
  #answers = {};
  #errors = {};

  /** The error of a route's last poll, if any failed. The other properties may then be outdated. */
  get error() { return Object.values(this.#errors).find(Boolean); }

  get inbox() { return this.#answers.inbox; }

  get capabilities() { return this.#answers.server; }

  /** The cameras, each with the fields of its `health`. One that this server does not run has the state "archived". */
  get cameras() { return this.#answers.cameras.map((camera) => ({ ...camera, state: "archived", ...camera.health })); }

  /** Poll until the page is closed. The promise resolves once each route has answered. */
  start() {
    return Promise.all(Object.keys(POLL_INTERVAL_MILLISECONDS).map((name) => new Promise((onAnswer) => this.poll(name, onAnswer))));
  }

  async poll(name, onAnswer) {
    for (;;) {
      const startTime = performance.now(), error = await this.update(name).then(onAnswer, (reason) => reason), previousError = this.error;
      this.#errors[name] = error;
      if (this.error?.message !== previousError?.message) this.dispatchEvent(new Event("connection"));
      const interval = document.hidden ? HIDDEN_POLL_INTERVAL_MILLISECONDS : POLL_INTERVAL_MILLISECONDS[error ? "cameras" : name];
      await waitUnlessVisibilityChanges(Math.max(MIN_POLL_PAUSE_MILLISECONDS, interval - (performance.now() - startTime)));
    }
  }

  async update(name) {
    const answer = await requestJson(name, { signal: AbortSignal.timeout(POLL_TIMEOUT_MILLISECONDS) });
    if (JSON.stringify(answer) === JSON.stringify(this.#answers[name])) return;
    this.#answers[name] = answer;
    this.dispatchEvent(new Event(name));
  }
}

async function waitUnlessVisibilityChanges(milliseconds) {
  const { promise, resolve } = Promise.withResolvers();
  document.addEventListener("visibilitychange", resolve);
  setTimeout(resolve, milliseconds);
  await promise;
  document.removeEventListener("visibilitychange", resolve);
}

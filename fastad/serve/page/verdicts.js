// Sending and undoing verdicts, and telling the user what they did.

const TOAST_MILLISECONDS = 10_000, SLOW_VERDICT_MILLISECONDS = 400;
const STATUS_NOTES = { new: "No verdict.", normal: "Marked normal.", incident: "Marked as an incident.", silenced: "Silenced by a verdict.", deleted: "No longer in the index." };

const getVerdict = ({ status }) => (status === "normal" || status === "incident" ? status : "");
const getEventPath = (id) => `events/${encodeURIComponent(id)}`;

/** A message at the bottom of the page, perhaps with an Undo button. It stays while it is hovered or has the focus. */
class Toast {
  constructor(root) {
    this.root = root;
  }

  show(text, { canUndo = false, isError = false } = {}) {
    const { root } = this;
    root.hidden = false;
    root.classList.toggle("failed", isError);
    $("span", root).textContent = text;
    $("button", root).hidden = !canUndo;
    clearInterval(this.timerId);
    this.timerId = setInterval(() => root.matches(":hover, :focus-within") || this.hide(), TOAST_MILLISECONDS);
  }

  hide() {
    clearInterval(this.timerId);
    this.root.hidden = true;
  }
}

/** The verdicts given on this page. It dispatches "change", whose `detail` has the updated `event` and `isUndo`. */
class VerdictHistory extends EventTarget {
  /** @param {Toast} toast */
  constructor(toast) {
    super();
    Object.assign(this, { toast, undoStack: [], pendingIds: new Set(), lastRequest: Promise.resolve() });
  }

  /** Give `verdict` on `event`, or remove its verdict if that is "". It is ignored while another one on `event` is being sent. */
  setVerdict(event, verdict) {
    const { id } = event, previousVerdict = getVerdict(event);
    if (this.pendingIds.has(id) || verdict === previousVerdict) return;
    this.pendingIds.add(id);
    this.enqueue(async () => {
      if (await this.send(id, verdict, false)) this.undoStack.push({ id, previousVerdict });
      this.pendingIds.delete(id);
    });
  }

  undo() {
    this.enqueue(async () => {
      const { id, previousVerdict } = this.undoStack.at(-1) ?? {};
      if (id && (await this.send(id, previousVerdict, true))) this.undoStack.pop();
    });
  }

  /** Call `send` after the earlier requests, so that the server gets them in the user's order. */
  enqueue(send) {
    this.lastRequest = this.lastRequest.then(send);
  }

  /** Return whether the server stored `verdict`. The page changes only then. */
  async send(id, verdict, isUndo) {
    const timerId = setTimeout(() => this.toast.show("Saving…"), SLOW_VERDICT_MILLISECONDS);
    try {
      const request = verdict ? { method: "PUT", json: { label: verdict } } : { method: "DELETE" };
      const event = await requestJson(`${getEventPath(id)}/verdict`, { ...request, signal: AbortSignal.timeout(30_000) });
      this.toast.show(formatSentence(event.effect), { canUndo: !isUndo });
      this.dispatchEvent(new CustomEvent("change", { detail: { event, isUndo } }));
      return true;
    } catch (error) {
      this.toast.show(`The verdict ${error.status ? "was not" : "may not have been"} saved. ${error.message}`, { isError: true, canUndo: isUndo });
      return false;
    } finally {
      clearTimeout(timerId);
    }
  }
}

/** The verdict buttons of an event, and a note on its status. */
class VerdictControls {
  /** @param {{server: ServerState, verdicts: VerdictHistory}} app */
  constructor(root, app) {
    const setVerdict = (verdict) => app.verdicts.setVerdict(this.event, verdict);
    Object.assign(this, { root, app, event: null, buttons: new VerdictButtons(root, setVerdict) });
    $(".link", root).onclick = () => setVerdict("");
  }

  /** Show the status of `event`. A track has none, so the controls are hidden. */
  render(event) {
    const { root } = this, status = event?.status, isReadOnly = this.app.server.capabilities.is_read_only;
    this.event = event;
    root.hidden = !status;
    if (!status) return;
    root.dataset.status = status;
    this.buttons.render(status, !isReadOnly && status !== "deleted");
    setTexts(root, { ".verdict-note span": STATUS_NOTES[status] + (event.silenced_count ? ` It silences ${formatCount(event.silenced_count, "event")}.` : "") });
    $(".link", root).hidden = isReadOnly || !getVerdict(event);
    $("a", root).hidden = status !== "silenced" || !event.silenced_by;
    if (event.silenced_by) linkToDialog($("a", root), "inbox", event.silenced_by);
  }
}

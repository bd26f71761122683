// The page's state is in the URL's fragment, so that links, reload and the back button work.
// A route is {view, parameters, openId}, where `openId` is what the view's dialog shows.
// It is written #VIEW/OPEN_ID?PARAMETERS, and #event/ID stands for #inbox/ID.

const VIEW_NAMES = ["inbox", "search", "recap", "cameras"];

function formatQuery(parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return query && `?${query}`;
}

const addQuery = (url, parameters) => url + formatQuery(parameters).replace("?", url.includes("?") ? "&" : "?");

function formatRoute({ view, parameters = {}, openId }) {
  const path = openId ? `${view === "inbox" ? "event" : view}/${encodeURIComponent(openId)}` : view;
  return `#${path}${formatQuery(parameters)}`;
}

function getRoute() {
  const [, name, encodedId = "", query] = location.hash.match(/^#?([^/?]*)(?:\/([^?]*))?(.*)/);
  const openId = new URLSearchParams(`id=${encodedId.replace(/[+&]/g, encodeURIComponent)}`).get("id"); // unlike decodeURIComponent, it never throws
  return { view: VIEW_NAMES.includes(name) ? name : "inbox", parameters: Object.fromEntries(new URLSearchParams(query)), openId };
}

function navigate(route) {
  location.hash = formatRoute(route);
}

function replaceRoute(route) {
  history.replaceState(history.state, "", formatRoute(route));
  dispatchEvent(new Event("hashchange"));
}

/** Open the dialog on `openId`. However many items it then shows, it takes one entry of the history. */
function openDialog(openId) {
  const route = getRoute();
  if (!route.openId) history.pushState({ hasViewBehind: true }, "");
  replaceRoute({ ...route, openId });
}

let isGoingBack = false; // going back is asynchronous, and a second step could leave the page

function closeDialog() {
  const route = getRoute();
  if (!route.openId || isGoingBack) return;
  if (!history.state?.hasViewBehind) return replaceRoute({ ...route, openId: "" });
  isGoingBack = true;
  addEventListener("popstate", () => (isGoingBack = false), { once: true });
  history.back();
}

/** Make a plain click on `link` open the dialog on `openId`. Other clicks open a tab, as for any link. */
function linkToDialog(link, view, openId) {
  link.href = formatRoute({ view, parameters: getRoute().parameters, openId });
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openDialog(openId);
  };
}

/** A modal dialog that is open while the route has an `openId`. */
class RouteDialog {
  /** @param {HTMLDialogElement} root */
  constructor(root) {
    Object.assign(this, { root, isOpen: false });
    for (const button of $$(".close", root)) button.onclick = closeDialog;
    root.onclose = () => this.isOpen && !root.open && closeDialog(); // by Esc, or a phone's back gesture
  }

  /** Open the dialog. The messages move into it, since it makes the rest of the page inert. */
  open() {
    if (this.isOpen) return;
    this.isOpen = true;
    this.root.append($("#messages"));
    this.root.showModal();
    this.root.focus();
  }

  close() {
    if (!this.isOpen) return;
    this.isOpen = false;
    document.body.append($("#messages"));
    this.root.close();
  }
}

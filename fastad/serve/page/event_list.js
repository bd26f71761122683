// One page of events, kept up to date without moving the cards that the user sees.

const PAGE_SIZE = 24, LATEST_PAGE_SIZE = 12;
const SORT_KEYS = { score: ({ score }) => score, time: ({ time }) => Date.parse(time) || 0 };

/**
 * `events` is in display order. An event that is indexed later is an "arrival". It is appended if the
 * page has room, and takes its sorted position only in `rearrange`, which the view calls when that is safe.
 */
class EventList {
  /** @param {{status?: string, camera?: string, order?: string, cursor?: string}} parameters */
  constructor({ status = "new", camera, order = "score", cursor }) {
    Object.assign(this, { status, camera, order, cursor, events: [], pageEvents: [], nextCursor: null, isLoaded: false });
    this.arrivals = new Map(); // by ID, since the last `rearrange`
    this.arrivalIds = new Set(); // also the earlier ones
    this.knownIds = new Set();
    this.minArrivalKeys = {}; // by order: an unknown event below it is an old one that has moved up
  }

  /** Request this page, and the latest events, among which are the arrivals that rank too low for it. */
  async requestPages(signal) {
    const { status, camera, order, cursor } = this;
    const requestPage = async (parameters) => ({ ...parameters, ...(await requestJson("events", { parameters: { status, camera, ...parameters }, signal })) });
    const needsLatest = order !== "time" || cursor;
    return Promise.all([requestPage({ order, cursor, limit: PAGE_SIZE }), ...(needsLatest ? [requestPage({ order: "time", limit: LATEST_PAGE_SIZE })] : [])]);
  }

  /** Return the current state of each shown event or arrival that `pages` lack. It may have left the list, or only this page. */
  requestMissingEvents(pages, signal) {
    const listedIds = new Set(pages.flatMap(({ events }) => events.map(({ id }) => id)));
    const missingEvents = [...new Set([...this.events, ...this.arrivals.values()])].filter(({ id }) => !listedIds.has(id));
    return Promise.all(missingEvents.map((event) => requestJson(getEventPath(event.id), { signal }).catch((error) => (error.status === 404 ? { ...event, status: "deleted" } : event))));
  }

  /** Take the answers of `requestPages` and `requestMissingEvents`. */
  update(pages, missingEvents) {
    for (const { events, order, next_cursor: nextCursor } of pages.filter((page) => !page.cursor)) {
      const getKey = SORT_KEYS[order];
      for (const event of events) {
        if (this.knownIds.has(event.id) || !(getKey(event) > this.minArrivalKeys[order])) continue;
        this.arrivals.set(event.id, event);
        this.arrivalIds.add(event.id);
      }
      this.minArrivalKeys[order] = nextCursor ? getKey(events.at(-1)) : -Infinity;
    }
    const listedEvents = pages.flatMap(({ events }) => events);
    for (const event of [...listedEvents, ...missingEvents]) this.replaceEvent(event);
    this.knownIds = new Set([...listedEvents, ...this.events].map(({ id }) => id));
    for (const id of [...this.arrivals.keys()].slice(0, -PAGE_SIZE)) this.arrivals.delete(id);
    Object.assign(this, { pageEvents: pages[0].events, nextCursor: pages[0].next_cursor, isLoaded: true });
    if (!this.events.length) this.arrivals.clear(); // they are about to be shown in order
    this.fillPage();
  }

  replaceEvent(event) {
    this.events = this.events.map((other) => (other.id === event.id ? event : other));
    if (event.status !== this.status) this.arrivals.delete(event.id);
    else if (this.arrivals.has(event.id)) this.arrivals.set(event.id, event);
  }

  fillPage() {
    const shownIds = new Set(this.events.map(({ id }) => id));
    this.events = [...this.events, ...this.pageEvents.filter(({ id }) => !shownIds.has(id)).slice(0, Math.max(0, PAGE_SIZE - this.events.length))];
  }

  /** Whether `rearrange` has anything to add, move or remove. */
  get isDisordered() {
    return this.arrivals.size > 0 || this.events.some(({ status }) => status !== this.status);
  }

  /** Make the next `update` take no event for an arrival. */
  ignoreNextArrivals() {
    this.minArrivalKeys = {};
  }

  /** Remove the events that have left the list. */
  removeStaleEvents() {
    this.events = this.events.filter(({ status }) => status === this.status);
  }

  /** Show the page in the server's order. Arrivals that rank too low for it precede it. */
  rearrange() {
    const pageIds = new Set(this.pageEvents.map(({ id }) => id));
    this.events = [...this.arrivals.values()].filter(({ id }) => !pageIds.has(id)).concat(this.pageEvents);
    this.arrivalIds = this.arrivalIds.intersection(new Set(this.events.map(({ id }) => id)));
    this.arrivals.clear();
  }
}

// A grid of cards, each for a "sighting": an event, or a track that a search found.

const getTitle = (sighting) => capitalize(sighting.reason ?? sighting.label ?? "moving object");
const formatSightingTime = ({ time, file, start }) => (time ? formatTime(time) : `${formatTimecode(start, 0)} in ${file}`);
const formatSightingDuration = ({ is_open: isOpen, duration }) => (isOpen ? "Happening now" : formatDuration(duration));

class SightingGrid {
  /**
   * @param {HTMLUListElement} root
   * @param {string} view The view whose dialog opens a sighting.
   */
  constructor(root, view, app) {
    Object.assign(this, { root, view, app, sightings: [], selectedId: null });
    const selectTarget = ({ target }) => target !== root && this.select(target.closest("li").dataset.id);
    root.addEventListener("focusin", selectTarget);
    root.addEventListener("pointermove", (event) => (event.movementX || event.movementY) && selectTarget(event)); // not if a card moved under it
  }

  get selectedIndex() { return this.sightings.findIndex(({ id }) => id === this.selectedId); }

  /** Show `sightings`. If the selected one is gone, the one in its position is selected. */
  render(sightings, arrivalIds = new Set()) {
    const { root } = this, previousIndex = this.selectedIndex, hadFocus = root.contains(document.activeElement);
    this.sightings = sightings;
    renderChildren(root, sightings, () => this.createCard(), (card, sighting) => this.updateCard(card, sighting, arrivalIds.has(sighting.id)));
    if (this.selectedIndex < 0) this.select(sightings[clamp(previousIndex, 0, sightings.length - 1)]?.id);
    if (hadFocus && !root.contains(document.activeElement)) $(".selected > a", root)?.focus({ preventScroll: true });
  }

  createCard() {
    const card = cloneTemplate("sighting-card");
    return Object.assign(card, { controls: new VerdictControls($(".verdict-controls", card), this.app) });
  }

  updateCard(card, sighting, isArrival) {
    const image = $("img", card), [left, top, width, height] = normalizeBox(sighting.box, sighting.frame_size);
    setTexts(card, {
      ".title": getTitle(sighting), ".score > :last-child": sighting.score.toFixed(1), ".duration": formatSightingDuration(sighting),
      ".camera": sighting.camera, ".time": formatSightingTime(sighting),
    });
    const isEvent = Boolean(sighting.status); // a search has many matches, so they show the index's thumbnails, which need no decoding
    if (isEvent) pictureLoader.load(image, getPictureUrl(sighting, CARD_PICTURE_WIDTH), sighting.thumbnail_url);
    else pictureLoader.load(image, sighting.thumbnail_url);
    if (isEvent) image.style.objectPosition = [left / (1 - width), top / (1 - height)].map((fraction) => `${100 * clamp(fraction || 0, 0, 1)}%`).join(" "); // cropping keeps the box in view
    $(".title", card).title = getTitle(sighting);
    $(".arrival", card).hidden = !isArrival;
    $(".duration", card).classList.toggle("playable", sighting.clip_state === "ready");
    card.classList.toggle("open", Boolean(sighting.is_open));
    linkToDialog($("a", card), this.view, sighting.id);
    card.controls.render(sighting);
    for (const button of $$("[data-mark]", card)) button.ariaLabel = `${capitalize(button.dataset.mark)}: ${getTitle(sighting)}, ${sighting.camera}`;
  }

  select(id) {
    this.selectedId = id;
    for (const card of this.root.children) card.classList.toggle("selected", card.dataset.id === id);
  }

  /** Select the card of `id`, if there is one, and give it the focus. */
  focus(id) {
    const card = [...this.root.children].find(({ dataset }) => dataset.id === id);
    if (card) $("a", card).focus({ preventScroll: true });
    card?.scrollIntoView({ block: "nearest" });
  }

  /** Return the selected sighting if its card is on screen. Otherwise a key must not act on it, so scroll to it. */
  getVisibleSelection() {
    const sighting = this.sightings[this.selectedIndex];
    if (!sighting) return null;
    const { top, bottom } = this.root.children[this.selectedIndex].getBoundingClientRect(), middle = (top + bottom) / 2;
    if (middle > 0 && middle < innerHeight) return sighting;
    this.focus(sighting.id);
    return null;
  }

  /** Move the selection by `offset` cards, and return false at an end of the grid. */
  moveSelection(offset) {
    const sighting = this.sightings[this.selectedIndex + offset];
    if (sighting) this.focus(sighting.id);
    return Boolean(sighting);
  }
}

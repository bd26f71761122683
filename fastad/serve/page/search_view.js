// The search: a region, a time range and a description, and the tracks that match them.

const SEARCH_FIELDS = ["camera", "text", "from", "to", "region", "order"], MAX_MATCH_COUNT = 384;

/** Return the `shape` and the `points` of a region in the syntax of `formatRegionArgument`. It has no points if `text` is invalid. */
function parseRegionArgument(text) {
  const numbers = text.split(/[\s,]+/).filter(Boolean).map(Number), [x, y, width, height] = numbers;
  if (numbers.length < 4 || numbers.length % 2 || !numbers.every((number) => Number.isFinite(number) && number >= 0)) return { points: [] };
  if (numbers.length === 4) return { shape: "rectangle", points: [[x, y], [x + width, y + height]] };
  return { shape: "polygon", points: numbers.flatMap((number, index) => (index % 2 ? [] : [[number, numbers[index + 1]]])) };
}

class SearchView {
  constructor(root, app) {
    const form = $("form", root), fields = form.elements, region = { shape: "rectangle", points: [], kind: "watch" };
    const canvas = new RegionCanvas($(".region-canvas", root), () => (fields.region.value = formatRegionArgument(region)));
    Object.assign(this, { root, app, form, fields, region, canvas, grid: new SightingGrid($(".grid", root), "search", app), requests: new RequestSlot((message) => setTexts(root, { ".error": message })) });
    fields.region.oninput = () => this.showRegion();
    fields.camera.onchange = () => {
      canvas.setPoints([]);
      this.showCamera();
    };
    for (const button of $$(".presets button", root)) button.onclick = () => this.setDay(button.value);
    form.onsubmit = (event) => {
      event.preventDefault();
      const route = { view: "search", parameters: { ...Object.fromEntries(SEARCH_FIELDS.map((name) => [name, fields[name].value.trim()])), limit: PAGE_SIZE } };
      this.scrollsToResults = true;
      if (formatRoute(route) === location.hash) this.search(route.parameters);
      else navigate(route);
    };
  }

  /** Fill in the form. A route with a `limit` is a submitted search. */
  show(parameters) {
    const { fields, app: { server } } = this, defaultCameraId = parameters.limit ? "" : (server.cameras[0]?.id ?? "");
    for (const name of SEARCH_FIELDS) fields[name].value = parameters[name] ?? "";
    renderCameraOptions(fields.camera, server.cameras, parameters.camera ?? defaultCameraId);
    this.render();
    this.showCamera();
    this.showRegion();
    this.search(parameters);
  }

  hide() {
    this.requests.abort();
  }

  render() {
    const { fields, app: { server } } = this, canSearchText = server.capabilities.has_embeddings;
    renderCameraOptions(fields.camera, server.cameras);
    Object.assign(fields.text, { disabled: !canSearchText && !fields.text.value, placeholder: canSearchText ? "A white van" : "" });
    $("#text-hint", this.root).hidden = canSearchText;
    if (this.canvas.root.hidden) this.showCamera(); // its first picture may have arrived
  }

  showCamera() {
    const { canvas, fields } = this, camera = this.app.server.cameras.find(({ id }) => id === fields.camera.value);
    canvas.root.hidden = !(camera?.picture_url && camera.frame_size);
    if (!canvas.root.hidden) canvas.setPicture(getCameraPictureUrl(camera), camera.frame_size);
    setTexts(this.root, { ".placeholder": canvas.root.hidden ? (camera ? "This camera has no picture yet." : "Choose a camera to draw a region on its picture.") : "" });
  }

  showRegion() {
    const region = Object.assign(this.region, parseRegionArgument(this.fields.region.value));
    this.canvas.render([region], region);
  }

  /** Set the time range to the day `dayCount` days ago, or clear it if that is "". */
  setDay(dayCount) {
    this.fields.from.value = dayCount && `${getRecentDate(+dayCount)}T00:00`;
    this.fields.to.value = dayCount && `${getRecentDate(dayCount - 1)}T00:00`;
  }

  async search(parameters) {
    const { root, grid } = this, limit = +parameters.limit, summary = $("#search-summary", root);
    const query = formatQuery({ ...parameters, limit: null });
    if (query !== this.query || !limit) grid.render([]);
    Object.assign(this, { query, result: null });
    renderNotes($(".notes", root), []);
    setTexts(root, { "#search-summary h2": limit ? "Searching…" : "", "#search-summary p": "", ".error": "" });
    setLink($("#more-matches", root), null);
    const result = await this.requests.run(async (signal) => (limit ? requestJson("search", { parameters: { ...parameters, region: parameters.region?.split(/[\s,]+/).join() }, signal }) : null));
    if (this.requests.error) setTexts(summary, { h2: "" });
    if (!result) return;
    const { matches, match_count: matchCount, notes } = (this.result = result), hasMore = matches.length < matchCount;
    const count = `${hasMore ? `${formatNumber(matches.length)} of ` : ""}${formatCount(matchCount, "match", "matches")}`;
    setTexts(summary, {
      h2: matchCount ? count : notes.length ? "No matches in what was searched" : "No matches",
      p: [formatSentence(result.description), !notes.length && "The whole range was searched.", hasMore && limit >= MAX_MATCH_COUNT && "Narrow the search to see the others."].filter(Boolean).join(" "),
    });
    renderNotes($(".notes", root), notes);
    grid.render(matches);
    setLink($("#more-matches", root), hasMore && limit < MAX_MATCH_COUNT ? { view: "search", parameters: { ...parameters, limit: Math.min(2 * limit, MAX_MATCH_COUNT) } } : null);
    if (this.scrollsToResults && summary.getBoundingClientRect().top > innerHeight / 2) summary.scrollIntoView();
    this.scrollsToResults = false;
    this.open(getRoute().openId);
  }

  open(id) {
    const match = this.result?.matches.find((candidate) => candidate.id === id);
    if (match) this.app.viewer.show(match, this.grid);
    else if (id && this.result) this.app.viewer.showError("This search no longer finds that object.");
  }
}

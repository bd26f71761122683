// The dialog in which a camera's watch and ignore regions are drawn and saved.

const REGION_KINDS = ["watch", "ignore"];

/** Convert the API's polygons of `camera` to regions. A polygon with axis-aligned sides becomes a rectangle. */
function listRegions({ regions }) {
  return REGION_KINDS.flatMap((kind) => (regions?.[kind] ?? []).map((points) => {
    const rectangle = { kind, shape: "rectangle", points: [points[0], points[2]] };
    return `${getCorners(rectangle)}` === `${points}` ? rectangle : { kind, shape: "polygon", points };
  }));
}

class RegionDialog extends RouteDialog {
  constructor(root, app) {
    super(root);
    Object.assign(this, { app, camera: null, regions: [], createdCount: 0, canvas: new RegionCanvas($(".region-canvas", root), () => this.render()) });
    for (const button of $$(".add-region", root)) button.onclick = () => this.addRegion(button.value);
    $("form", root).onsubmit = (event) => {
      event.preventDefault();
      this.save();
    };
  }

  show(camera) {
    Object.assign(this, { camera, regions: listRegions(camera) });
    for (const region of this.regions) region.id = String(this.createdCount++);
    setTexts(this.root, { "#region-title": `Regions of ${camera.name}`, ".error": "" });
    this.canvas.setPicture(getCameraPictureUrl(camera), camera.regions.frame_size);
    this.render(null);
    this.open();
  }

  addRegion(kind) {
    const region = { id: String(this.createdCount++), kind, shape: this.canvas.activeRegion?.shape ?? "rectangle", points: [] };
    this.regions = [...this.regions.filter(({ points }) => points.length), region];
    this.render(region);
  }

  render(activeRegion = this.canvas.activeRegion) {
    this.canvas.render(this.regions, activeRegion);
    if (!activeRegion) setTexts(this.root, { ".region-hint": this.regions.length ? "Select a region in the list to adjust it." : "Add a region, and then draw it." });
    renderChildren($("ul", this.root), this.regions, (region) => this.createRow(region), (row, region) => {
      const input = $("input", row);
      if (input !== this.editedInput) Object.assign(input, { value: formatRegionArgument(region) }).setCustomValidity("");
      row.ariaCurrent = region === activeRegion ? "true" : null;
    });
    this.editedInput = null;
  }

  createRow(region) {
    const row = cloneTemplate("region-row"), input = $("input", row), button = $("button", row);
    row.className = region.kind;
    setTexts(row, { ".kind": capitalize(region.kind) });
    input.onfocus = () => this.render(region);
    $("label", row).onclick = (event) => {
      if (event.target !== input) event.preventDefault(); // focusing the field would open a phone's keyboard
      this.render(region);
    };
    input.oninput = () => {
      Object.assign(region, parseRegionArgument(input.value));
      input.setCustomValidity(input.value && !formatRegionArgument(region) ? "Type x,y,width,height, or three or more x,y corners." : "");
      this.editedInput = input;
      this.render(region);
    };
    button.ariaLabel = button.title = `Remove this ${region.kind} region`;
    button.onclick = () => {
      this.regions = this.regions.filter((other) => other !== region);
      this.render(null);
      $(".add-region", this.root).focus();
    };
    return row;
  }

  async save() {
    const { root, camera } = this, button = $(".primary", root), regions = this.regions.filter(({ points }) => points.length);
    const flatRegion = regions.find((region) => !formatRegionArgument(region));
    setTexts(root, { ".error": flatRegion ? "The selected region has no area. Finish it or remove it." : "" });
    if (flatRegion) return this.render(flatRegion);
    const json = Object.fromEntries(REGION_KINDS.map((kind) => [kind, regions.filter((region) => region.kind === kind).map(getCorners)]));
    button.disabled = true;
    try {
      await requestJson(`cameras/${camera.id}/regions`, { method: "PUT", json });
      await this.app.server.update("cameras").catch(() => {}); // the poll reports that
      closeDialog();
      this.app.toast.show(`The regions of ${camera.name} are saved.`);
    } catch (error) {
      setTexts(root, { ".error": `Not saved. ${error.message}` });
    }
    button.disabled = false;
  }
}

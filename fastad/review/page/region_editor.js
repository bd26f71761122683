// Dialog for drawing a region on a camera's picture and copying it as a command-line option.

/** Copy the value of the text field `input`, and return whether that succeeded. It stays selected. */
async function copyInputValue(input) {
  input.focus();
  input.select();
  try {
    await navigator.clipboard.writeText(input.value);
    return true;
  } catch { // the Clipboard API is missing or denied outside a secure context
    return document.execCommand("copy");
  }
}

class RegionEditor {
  /** @param {HTMLDialogElement} root */
  constructor(root) {
    const region = { shape: "rectangle", points: [] }, canvas = new RegionCanvas($(".region-canvas", root), () => this.render());
    Object.assign(this, { root, region, canvas, output: $("#region-text", root), form: $("form", root), camera: null });
    this.form.onchange = () => this.render();
    $("#region-copy", root).onclick = async () => {
      $(".region-hint", root).textContent = (await copyInputValue(this.output)) ? "Copied." : "The browser refused to copy. The text is selected, so copy it yourself.";
    };
  }

  /** Open the dialog on `pictureUrl`, which shows the whole frame of `camera`. */
  open(camera, pictureUrl) {
    if (camera !== this.camera) this.region.points = [];
    this.camera = camera;
    $("#region-camera", this.root).textContent = `${camera.name}, ${camera.frameSize.join(" × ")} pixels`;
    this.canvas.setPicture(pictureUrl, camera.frameSize);
    this.render();
    this.root.showModal();
  }

  render() {
    const { root, region } = this, option = this.form.elements.option.value;
    const argument = formatRegionArgument(Object.assign(region, { kind: option.slice(2) }));
    this.canvas.render([region], region);
    // Double quotes work in POSIX shells, cmd.exe and PowerShell, which would split at the commas.
    this.output.value = argument && `${option} "${argument}"`;
    $("#region-copy", root).disabled = !argument;
  }
}

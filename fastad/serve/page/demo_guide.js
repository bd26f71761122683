// The demo's guide: the camera's picture, and what to do next.

function renderDemoGuide(root, { cameras, inbox: { counts } }) {
  const camera = cameras.find(({ state }) => state !== "archived"), steps = $$("[aria-live] > div", root);
  const stepIndex = counts.normal + counts.incident ? 2 : counts.new ? 1 : 0;
  steps.forEach((step, index) => (step.hidden = index !== stepIndex));
  setTexts(root, { ".eyebrow span": `· step ${stepIndex + 1} of ${steps.length}` });
  if (camera?.picture_url) pictureLoader.load($("img", root), getCameraPictureUrl(camera, CARD_PICTURE_WIDTH));
}

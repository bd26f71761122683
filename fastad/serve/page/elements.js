// Creation and updating of elements. Data reaches the page only as text, through these functions.

const cloneTemplate = (id) => $(`#${id}`).content.firstElementChild.cloneNode(true);

/** Set the text of the element in `root` for each selector in `texts`. An unchanged one is not touched, so that it is not announced again. */
function setTexts(root, texts) {
  for (const [selector, text] of Object.entries(texts)) {
    const element = $(selector, root), content = String(text ?? "");
    if (element.textContent !== content) element.textContent = content;
  }
}

/** Set the link `element` to the route `route`, or hide it if that is null. */
function setLink(element, route) {
  element.hidden = !route;
  if (route) element.href = formatRoute(route);
}

/** Make the children of `parent` one for each of `items`. An item's child is reused, by its `id`, so that it keeps the focus. */
function renderChildren(parent, items, createChild, updateChild) {
  const unusedChildren = new Map([...parent.children].map((child) => [child.dataset.id, child]));
  const children = items.map((item) => {
    const child = unusedChildren.get(item.id) ?? createChild(item);
    unusedChildren.delete((child.dataset.id = item.id));
    updateChild(child, item);
    return child;
  });
  for (const child of unusedChildren.values()) child.remove();
  children.forEach((child, index) => child === parent.children[index] || parent.insertBefore(child, parent.children[index]));
}

function renderNotes(list, notes) {
  renderChildren(list, [...new Set(notes)].map((id) => ({ id })), () => document.createElement("li"), (item, { id }) => (item.textContent = id));
}

/** Fill `select` with `cameras`, after an option for all of them, and select `cameraId`. */
function renderCameraOptions(select, cameras, cameraId = select.value) {
  const options = [{ id: "", name: "All cameras" }, ...cameras];
  renderChildren(select, options, ({ id }) => new Option("", id), (option, { name }) => option.textContent === name || (option.textContent = name));
  if (select.value !== cameraId) select.value = cameraId;
}

// The list of items. Its rows are in the HTML, so that they are readable without scripts.

class ItemList {
  /**
   * @param {HTMLOListElement} root Has a row for each of `items`.
   * @param {object[]} items Each gets its `row`, and the text and images that the row shows.
   * @param {(item: object) => void} onSelect
   */
  constructor(root, items, onSelect) {
    Object.assign(this, { root, items, selectedRow: null });
    [...root.children].forEach((row, index) => {
      const [reason, durationText, scoreText] = [".reason", ".duration", ".score"].map((selector) => $(selector, row).textContent);
      const item = Object.assign(items[index], { row, reason, durationText, scoreText, images: $$("img", row) });
      row.onclick = () => onSelect(item);
      row.classList.toggle("below-threshold", item.normalizedScore < 1);
    });
  }

  /** Put the rows in the order of `items`. */
  reorder(items) {
    this.root.append(...items.map((item) => item.row));
  }

  render(visibleItems) {
    const visibleSet = new Set(visibleItems);
    for (const item of this.items) {
      const { row, verdict } = item;
      if (row.hidden === visibleSet.has(item)) row.hidden = !row.hidden;
      if (row.dataset.verdict !== verdict) row.dataset.verdict = $(".verdict", row).textContent = verdict;
      row.classList.toggle("conflicting", Boolean(item.conflict));
    }
  }

  /** Highlight the row of `item`, if any, and scroll the list to it without scrolling the page. */
  showSelection(item) {
    const { root } = this, row = item?.row;
    this.selectedRow?.removeAttribute("aria-current");
    this.selectedRow = row;
    if (!row) return;
    row.setAttribute("aria-current", "true");
    root.scrollTop = clamp(root.scrollTop, row.offsetTop + row.offsetHeight - root.clientHeight, row.offsetTop);
  }
}

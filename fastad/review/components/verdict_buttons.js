// The Normal and Incident buttons.

const DOUBLE_CLICK_MILLISECONDS = 400;

class VerdictButtons {
  // It is shared by all instances, since after a verdict another item's button may be under the pointer.
  static lastClick = null;

  /**
   * @param {HTMLElement} root Contains the buttons.
   * @param {(verdict: string) => void} onChange Gets "" for a click on the pressed button.
   */
  constructor(root, onChange) {
    this.buttons = $$("[data-mark]", root);
    for (const button of this.buttons) {
      button.onclick = ({ detail, timeStamp }) => {
        const verdict = button.dataset.mark, { lastClick } = VerdictButtons;
        VerdictButtons.lastClick = { verdict, timeStamp };
        // A double tap does not raise `detail` in every browser.
        if (detail > 1 || (lastClick?.verdict === verdict && timeStamp - lastClick.timeStamp < DOUBLE_CLICK_MILLISECONDS)) return;
        onChange(button.ariaPressed === "true" ? "" : verdict);
      };
    }
  }

  render(verdict, isEnabled = true) {
    for (const button of this.buttons) Object.assign(button, { ariaPressed: verdict === button.dataset.mark, disabled: !isEnabled });
  }
}

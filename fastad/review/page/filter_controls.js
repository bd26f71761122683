// The form that shows and edits an ItemFilter.

class FilterControls {
  /**
   * @param {HTMLElement} root Contains the controls.
   * @param {ItemFilter} filter
   * @param {object} data The page's `cameras`, `items`, `threshold` and `isCalibrated`.
   */
  constructor(root, filter, data) {
    Object.assign(this, { root, filter, data, periodInputs: $$(".period input", root), slider: $("#threshold", root) });
    const { slider } = this, normalizedScores = [1, ...data.items.map((item) => item.normalizedScore)];
    // The slider is logarithmic, and spans the range of the items' normalized scores.
    slider.min = Math.max(0, Math.log1p(Math.min(...normalizedScores)) - 0.01);
    slider.max = Math.log1p(Math.max(...normalizedScores)) + 0.01;
    slider.oninput = () => filter.update({ threshold: Math.expm1(slider.value) });
    $("#reset", root).onclick = () => filter.resetThreshold();
    $("#clear-filters", root).onclick = () => filter.clear();
    $("#clear-period", root).onclick = () => filter.update({ period: null });
    $("#camera-filter", root).onchange = ({ target }) => filter.update({ camera: data.cameras[target.value] ?? null });
    $("#label-filter", root).onchange = ({ target }) => filter.update({ label: target.value });
    $("#verdict-filter", root).onchange = ({ target }) => filter.update({ verdict: target.value });
    for (const input of this.periodInputs) input.onchange = () => this.applyPeriodInput(input);
  }

  /** The camera on whose axis the period's fields are. There is none if that is ambiguous. */
  get periodCamera() {
    const { filter, data: { cameras } } = this;
    return filter.camera ?? filter.period?.camera ?? cameras.find((camera) => camera.clock.isWallClock || cameras.length === 1);
  }

  /** The first and last time of the chosen camera, or else of all on the axis of `periodCamera`. */
  get bounds() {
    const { filter, periodCamera } = this;
    const times = (filter.camera ? [filter.camera] : this.data.cameras).filter((camera) => sharesAxis(camera, periodCamera)).flatMap((camera) => camera.extent);
    return [Math.min(...times), Math.max(...times)];
  }

  /** Set the bound of the period that `input` holds. An empty one is unbounded. */
  applyPeriodInput(input) {
    const { filter, periodCamera: camera } = this, index = this.periodInputs.indexOf(input), text = input.value.trim();
    const { bounds } = this, range = [...(filter.period?.range ?? bounds)];
    range[index] = text ? camera.clock.parse(text, [index ? range[0] : bounds[0], bounds[1]]) : bounds[index];
    if (range[0] >= range[1]) range[1 - index] = bounds[1 - index];
    if (isNaN(range[index])) this.showPeriodError(input, `Write a time like ${input.placeholder}.`);
    else if (range[0] >= range[1]) this.showPeriodError(input, `The timeline is from ${camera.clock.formatRange(bounds)}.`);
    else {
      input.blur();
      filter.update({ period: range[0] > bounds[0] || range[1] < bounds[1] ? { camera, range } : null });
    }
  }

  showPeriodError(invalidInput, message) {
    for (const input of this.periodInputs) input.ariaInvalid = input === invalidInput;
    $("#period-error", this.root).textContent = message;
  }

  render() {
    const { root, filter, data, periodCamera: camera } = this;
    $("#camera-filter", root).value = data.cameras.indexOf(filter.camera);
    $("#label-filter", root).value = filter.label;
    $("#verdict-filter", root).value = filter.verdict;
    $("#verdict-filter [value=conflict]", root).hidden = !data.items.some((item) => item.conflict);
    $("#clear-filters", root).hidden = !filter.isActive;
    $("#clear-period", root).disabled = !filter.period;
    this.showPeriodError(null, "");
    this.periodInputs.forEach((input, index) => {
      input.disabled = !camera;
      input.placeholder = camera ? camera.clock.format(Math.round(this.bounds[index])) : "Choose a camera";
      input.value = filter.period ? camera.clock.format(Math.round(filter.period.range[index])) : "";
    });
    const score = filter.threshold * data.threshold, alarmsPerHour = 3600 * 10 ** -score;
    this.slider.value = Math.log1p(filter.threshold);
    $("#threshold-value", root).textContent = data.threshold ? score.toFixed(1) : `${filter.threshold.toFixed(2)}×`;
    $("#false-alarm-rate", root).textContent = data.isCalibrated && score > 1.5 && score < 5 ? `about ${+alarmsPerHour.toPrecision(1)} false alarms an hour` : "";
    $("#reset", root).hidden = filter.hasDefaultThreshold;
  }
}

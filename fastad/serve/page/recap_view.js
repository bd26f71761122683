// The recap: one day's events as one video, which the server encodes on request.

const RECAP_POLL_MILLISECONDS = 700;

class RecapView {
  constructor(root, app) {
    Object.assign(this, { root, app, form: $("form", root), video: $("video", root), requests: new RequestSlot((message) => setTexts(root, { ".error": message })) });
    this.form.onchange = () => this.form.checkValidity() && navigate(this.getDayRoute(this.form.elements.date.value));
    this.form.onsubmit = (event) => event.preventDefault();
  }

  getDayRoute(date) {
    return { view: "recap", parameters: { date, camera: this.form.elements.camera.value } };
  }

  show(parameters) {
    this.hide();
    renderCameraOptions(this.form.elements.camera, this.app.server.cameras, parameters.camera ?? "");
    this.render();
    $(".recap", this.root).hidden = true;
    renderNotes($(".notes", this.root), []);
    this.load({ date: this.app.server.capabilities.is_demo && getRecentDate(0), ...parameters }); // the demo has no yesterday
  }

  hide() {
    this.requests.abort();
    clearTimeout(this.timerId);
    this.video.removeAttribute("src");
    this.video.load();
  }

  render() {
    const { cameras } = this.app.server, select = this.form.elements.camera;
    renderCameraOptions(select, cameras);
    select.hidden = cameras.length < 2;
  }

  async load(parameters) {
    const recap = await this.requests.run((signal) => requestJson("recap", { parameters, signal }));
    if (recap) this.showRecap(recap);
    if (recap ? recap.state !== "encoding" : this.requests.error?.status !== 0) return; // a lost connection is retried
    this.timerId = setTimeout(() => this.load({ ...parameters, date: recap?.date ?? parameters.date }), RECAP_POLL_MILLISECONDS);
  }

  showRecap({ state, date, progress, notes, event_count: eventCount, video_url: videoUrl, previous_date: previousDate, next_date: nextDate }) {
    const { root, video } = this, dateField = this.form.elements.date, link = $(".recap-state a", root), nearestDate = previousDate ?? nextDate;
    const day = formatDate(date, { weekday: "long", month: "long" }), events = formatCount(eventCount, "event");
    const [title, explanation] = {
      ready: [day, events],
      encoding: [`Making the recap of ${day}`, `${events}, ${Math.floor(100 * progress)}% done`],
      empty: [`No events to recap on ${day}`, notes.length ? "That does not mean that nothing happened. See the notes below." : this.app.server.cameras.length ? "The whole day was scanned." : "The index has no footage."],
      failed: [`The recap of ${day} failed`, "The notes below say why."],
    }[state];
    if (dateField !== document.activeElement) dateField.value = date;
    Object.assign($(".recap", root), { hidden: false }).dataset.state = state;
    setTexts(root, { ".recap h2": title, ".recap p": explanation });
    Object.assign($("progress", root), { hidden: state !== "encoding", value: progress });
    video.hidden = state !== "ready";
    link.removeAttribute("download");
    setLink(link, state === "empty" && nearestDate ? this.getDayRoute(nearestDate) : null);
    if (state === "ready") {
      video.src = `${videoUrl}#t=0.001`; // iOS shows a first frame only after a seek
      Object.assign(link, { hidden: false, href: videoUrl, download: `recap-${date}.mp4`, textContent: "Download" });
    } else if (nearestDate) link.textContent = `Go to ${formatDate(nearestDate, { month: "long" })}, which has events`;
    for (const [selector, otherDate] of [["#previous-day", previousDate], ["#next-day", nextDate]]) {
      Object.assign($(selector, root), { disabled: !otherDate, onclick: () => navigate(this.getDayRoute(otherDate)) });
    }
    renderNotes($(".notes", root), notes);
  }
}

// What to say about the state of a camera, and of all of them.

const CAMERA_STATES = {
  watching: { label: "watching", level: "good" },
  warming_up: { label: "warming up", level: "pending" },
  connecting: { label: "connecting", level: "pending" },
  offline: { label: "offline", level: "bad" },
  failed: { label: "failed", level: "bad" },
  stopped: { label: "stopped", level: "bad" },
  archived: { label: "archived", level: "none" },
};
const UNKNOWN_STATE = { label: "unknown", level: "none" }, LIMITED_STATE = { label: "limited", level: "pending" };

/** Return the `label` and the `level` of the state of `camera`. While the server is unreachable, it is unknown. */
function describeCameraState({ state, cause }, server) {
  if (server.error) return UNKNOWN_STATE;
  return state === "watching" && cause ? LIMITED_STATE : CAMERA_STATES[state];
}

/** Return a `label` such as "3 watching · 1 offline", and the worst `level`. */
function summarizeCameraStates(server) {
  if (server.error) return { ...UNKNOWN_STATE, label: "Camera states are unknown" };
  const states = server.cameras.filter(({ state }) => state !== "archived").map((camera) => describeCameraState(camera, server));
  if (!states.length) return { label: `Archive of ${formatCount(server.cameras.length, "camera")}, none watched here`, level: "none" };
  const groups = [...Map.groupBy(states, ({ label }) => label)].sort(([a], [b]) => (b === "watching") - (a === "watching"));
  const level = ["bad", "pending", "good"].find((candidate) => states.some((state) => state.level === candidate));
  return { label: groups.map(([label, { length }], index) => `${index ? length : formatCount(length, "camera")} ${label}`).join(" · "), level };
}

function renderState(element, { label, level }) {
  element.dataset.level = level;
  if (element.textContent !== capitalize(label)) element.textContent = capitalize(label);
}

/** Fill `list` with the name and the state of each of `cameras`, and with `showsSince` when that state began. */
function renderCameraStates(list, cameras, server, showsSince = false) {
  renderChildren(list, cameras, () => cloneTemplate("camera-state"), (row, camera) => {
    const { label, level } = describeCameraState(camera, server);
    setTexts(row, { ".name": camera.name, ".description": capitalize(label) + (showsSince && camera.since && !server.error ? `, ${formatSince(camera.since)}` : "") });
    $(".state", row).dataset.level = level;
    Object.assign($("a", row), { href: "#cameras", title: camera.cause ?? "" });
  });
}

/** Return a sentence on what the ranker of `camera`, if any, has learned from its incidents. */
function describeTeaching(camera) {
  const { state, message } = camera?.teaching ?? {};
  return message && state !== "idle" ? formatSentence(`Learning from incidents${state === "off" ? " is off" : state === "failed" ? " failed" : ""}: ${message}`) : "";
}

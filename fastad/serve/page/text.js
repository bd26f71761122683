// Formatting of times, durations and counts.

const DAY_MILLISECONDS = 86_400_000;

const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const formatSentence = (text) => capitalize(text).replace(/(?<![.!?])$/, ".");
const formatCount = (count, singular, plural = `${singular}s`) => `${formatNumber(count)} ${count === 1 ? singular : plural}`;
const formatCompactCount = (count) => count.toLocaleString("en", count < 10_000 ? {} : { notation: "compact" });

function formatDuration(seconds) {
  if (seconds < 59.5) return `${seconds < 9.95 ? seconds.toFixed(1) : Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Return the date, as YYYY-MM-DD, `dayCount` days ago at a UTC offset that is by default the browser's. */
function getRecentDate(dayCount, offsetMinutes = -new Date().getTimezoneOffset()) {
  return new Date(Date.now() + 60_000 * offsetMinutes - dayCount * DAY_MILLISECONDS).toISOString().slice(0, 10);
}

/** Format the YYYY-MM-DD `date` with the Intl `options`, and with its year unless that is the current one. */
function formatDate(date, options = { month: "short" }) {
  const year = date.slice(0, 4) === getRecentDate(0).slice(0, 4) ? undefined : "numeric";
  return new Date(date).toLocaleDateString("en-GB", { timeZone: "UTC", day: "numeric", year, ...options });
}

/** Format an ISO 8601 time on its own clock, which is the camera's. The browser's time zone is not used. */
function formatTime(isoTime) {
  const [date, clockTime] = [isoTime.slice(0, 10), isoTime.slice(11, 19)];
  const offsetMinutes = Math.round((Date.parse(`${date}T${clockTime}Z`) - Date.parse(isoTime)) / 60_000);
  const dayName = ["Today", "Yesterday"].find((_, dayCount) => date === getRecentDate(dayCount, offsetMinutes));
  return `${dayName ?? formatDate(date)}, ${clockTime}`;
}

const formatSince = (isoTime) => `since ${formatTime(isoTime).replace("Today, ", "").replace("Yesterday", "yesterday")}`;

/** Format two ISO 8601 times, without the day of `end` if it is that of `start`. */
const formatTimeRange = (start, end) => `${formatTime(start)} to ${end.startsWith(start.slice(0, 10)) ? end.slice(11, 19) : formatTime(end)}`;

// Conversion between text and the times on a camera's axis. The browser's time zone is never used.

const DAY_SECONDS = 86400;

/** A time is a POSIX timestamp on a wall clock, and otherwise seconds since the camera's first frame. */
class Clock {
  /** @param {number[][]} utcOffsets [time, UTC offset from then on] in time order; empty without a wall clock. */
  constructor(utcOffsets) {
    Object.assign(this, { utcOffsets, isWallClock: utcOffsets.length > 0 });
  }

  getUtcOffset(time) {
    return (this.utcOffsets.findLast(([start]) => start <= time + 1e-3) ?? this.utcOffsets[0] ?? [0, 0])[1];
  }

  /** Format `time` as YYYY-MM-DD HH:MM:SS, truncated as a clock does, or else as a timecode. */
  format(time, decimals = 0) {
    if (!this.isWallClock) return formatTimecode(time, decimals);
    const text = new Date(Math.round(1000 * (time + this.getUtcOffset(time)))).toISOString();
    return text.slice(0, decimals ? 21 : 19).replace("T", " ");
  }

  /** Format a range, without the date of `end` if it is that of `start`. */
  formatRange([start, end]) {
    const [startText, endText] = [start, end].map((time) => this.format(Math.round(time)));
    return `${startText} to ${this.isWallClock && endText.startsWith(startText.slice(0, 10)) ? endText.slice(11) : endText}`;
  }

  /**
   * Return the time that `text` names, or NaN. A time of day without a date is its first occurrence
   * from `start` to `end`, or else the nearest one. A time in a repeated hour is the first occurrence.
   */
  parse(text, [start, end]) {
    if (!this.isWallClock) return /^(\d+:){0,2}\d+(\.\d+)?$/.test(text) ? text.split(":").reduce((total, field) => 60 * total + +field, 0) : NaN;
    const [isMatch, date, hours = 0, minutes = 0, seconds = 0] = text.match(/^(\d{4}-\d\d-\d\d)?[ T]?(?:(2[0-4]|[01]?\d)(?::([0-5]\d)(?::([0-5]\d))?)?)?$/) ?? [];
    const midnight = Date.parse(date ?? this.format(start).slice(0, 10)) / 1000;
    if (!isMatch || isNaN(midnight) || (date && !new Date(1000 * midnight).toISOString().startsWith(date))) return NaN;
    const [time, nextDayTime] = [0, DAY_SECONDS].map((shift) => {
      const localTime = midnight + shift + 3600 * hours + 60 * minutes + +seconds;
      const candidates = this.utcOffsets.map(([, offset]) => localTime - offset).sort((a, b) => a - b);
      return candidates.find((candidate) => candidate + this.getUtcOffset(candidate) === localTime) ?? candidates.at(-1);
    });
    return !date && Math.floor(start) - time > Math.max(0, nextDayTime - end) ? nextDayTime : time;
  }
}

// Verdicts are time ranges of a recording, kept in localStorage under its content ID. They therefore
// persist across thresholds and renames, and never apply to another file of the same name.
//
// A `row` comes from a verdict file. A `mark` was made in this browser: its verdict is "" after an
// undo, and its `overrides` has the signatures of the rows that the user replaced with it. The
// storage keys, the fields of a mark and the signatures are a stored format.
//
// A verdict on one of several simultaneous events has a `region`: points of [time, x, y, width,
// height] in pixels, which follow its object. Without one, it is on the whole frame.

const MAX_MARK_SECONDS = 300, MIN_SAME_OBJECT_IOU = 0.3;

const getDuration = ({ start, end }) => end - start;
const getOverlap = (a, b) => Math.min(a.end, b.end) - Math.max(a.start, b.start);

/** Must match `is_same_object` in fastad/core/trajectories.py, if both have a region. */
function matchesRegion({ region: first }, { region: second }) {
  if (!first || !second) return true;
  const start = Math.max(first[0][0], second[0][0]), end = Math.min(first.at(-1)[0], second.at(-1)[0]);
  const sharedTimes = [first, second].map((points) => points.map(([time]) => time).filter((time) => start <= time && time <= end));
  const times = sharedTimes.filter(({ length }) => length).sort((a, b) => a.length - b.length)[0] ?? [start];
  const coincidentTimes = times.filter((time) => {
    const [a, b] = [first, second].map((points) => interpolateTrajectory(points, time));
    const getSharedLength = (i) => Math.max(0, Math.min(a[i] + a[i + 2], b[i] + b[i + 2]) - Math.max(a[i], b[i]));
    const intersection = getSharedLength(1) * getSharedLength(2);
    return intersection > MIN_SAME_OBJECT_IOU * (a[3] * a[4] + b[3] * b[4] - intersection);
  });
  return 2 * coincidentTimes.length > times.length;
}

const overlapsMostOfShorter = (a, b) => 2 * getOverlap(a, b) > Math.min(getDuration(a), getDuration(b)) && matchesRegion(a, b);
const overlapsMostOfLonger = (a, b) => 2 * getOverlap(a, b) > Math.max(getDuration(a), getDuration(b)) && matchesRegion(a, b);

/** Must match `Verdict.applies_to_event` in fastad/labels/verdicts.py. */
const appliesTo = (range, item) =>
  ((range.start - 0.05 <= item.peak && item.peak <= range.end) ||
    2 * getOverlap(range, item) > getDuration(item) ||
    (range.verdict === "incident" && 2 * getOverlap(range, item) > getDuration(range))) &&
  matchesRegion(range, item);

const formatRegion = (region = []) => region.map(([time, ...box]) => [time.toFixed(2), ...box].join(" ")).join(" / ");
const combineVerdicts = (ranges) => ["incident", "normal"].find((verdict) => ranges.some((range) => range.verdict === verdict)) ?? "";
const createMark = ({ start, end, region }, verdict, overrides = []) => ({ start, end, verdict, overrides, region });

/** Return a mark on `item`. Of a stationary object's long event, it covers the start and the peak. */
function markItem({ start, end, peak, region, isObject, isConcurrent }, verdict, overrides) {
  if (isObject) end = Math.min(end, Math.max(start + MAX_MARK_SECONDS, peak + 0.01));
  return createMark({ start, end, region: isConcurrent ? region : undefined }, verdict, overrides);
}

/** Merges file rows with browser marks, in one store per recording ID. */
class VerdictManager {
  /**
   * @param {object[]} items Their `verdict` and `conflict` properties are kept up to date.
   * @param {object[]} recordings The recordings of all cameras.
   * @param {() => void} onStorageError Called when localStorage cannot be read or written.
   */
  constructor(items, recordings, onStorageError) {
    Object.assign(this, { items, onStorageError, stores: new Map(), legacyMarks: [] });
    for (const recording of recordings) {
      const { id } = recording;
      if (!this.stores.has(id)) this.stores.set(id, { recording, key: `fastad-verdicts ${id}`, fileRows: [], marks: [], items: [] });
      recording.store = this.stores.get(id);
      recording.store.fileRows.push(...(recording.verdicts ?? []).map((row) => ({ ...row, signature: `${id} ${row.start} ${row.end} ${row.verdict} ${formatRegion(row.region)}`.trimEnd() })));
    }
    for (const item of items) item.recording.store.items.push(item);
    this.load();
    this.readLegacyMarks(recordings);
    this.importLegacyMarks(this.legacyMarks.filter((legacy) => legacy.isVerified));
  }

  load() {
    try {
      for (const store of this.stores.values()) {
        store.savedJson = localStorage.getItem(store.key) ?? "[]";
        store.marks = JSON.parse(store.savedJson);
      }
    } catch {
      this.onStorageError();
    }
    this.update();
  }

  save() {
    try {
      for (const store of this.stores.values()) {
        const text = JSON.stringify(store.marks);
        if (text !== store.savedJson) localStorage.setItem(store.key, text);
        store.savedJson = text;
      }
    } catch {
      this.onStorageError();
    }
    this.update();
  }

  /** The stores that have an item or a mark. */
  get activeStores() {
    return [...this.stores.values()].filter(({ items, marks }) => items.length || marks.length);
  }

  /** Return the ranges in `field` of `store` and of its adjacent files, in the time of `store`. */
  collectRanges(store, field) {
    return [[store.recording.id, 0], ...(store.recording.adjacentRecordings ?? [])].flatMap(([id, offset]) => {
      const owner = this.stores.get(id);
      return (owner?.[field] ?? []).map((original) => {
        const region = original.region?.map(([time, ...box]) => [time + offset, ...box]);
        return { ...original, start: original.start + offset, end: original.end + offset, region, original, owner };
      });
    });
  }

  /** Recompute verdicts and conflicts. In an unresolved conflict, incident > normal > unmarked. */
  update() {
    const stores = [...this.stores.values()];
    const overridden = new Set(stores.flatMap((store) => store.marks.flatMap((mark) => mark.overrides)));
    for (const store of stores) {
      store.effectiveRanges = [...store.fileRows.filter((row) => !overridden.has(row.signature)), ...store.marks.filter((mark) => mark.verdict)];
    }
    this.conflicts = [];
    for (const store of this.activeStores) {
      const [rows, effectiveRanges] = ["fileRows", "effectiveRanges"].map((field) => this.collectRanges(store, field));
      for (const row of rows.filter(({ signature }) => !overridden.has(signature))) {
        const marks = store.marks.filter((mark) => mark.verdict !== row.verdict && overlapsMostOfShorter(mark, row));
        this.conflicts.push(...marks.map((mark) => ({ store, mark, row })));
      }
      const marks = this.collectRanges(store, "marks");
      for (const item of store.items) {
        const selectApplicable = (ranges) => ranges.filter((range) => appliesTo(range, item));
        const applicableMarks = selectApplicable(marks), fileVerdict = combineVerdicts(selectApplicable(rows));
        item.verdict = combineVerdicts(selectApplicable(effectiveRanges));
        const browserVerdict = applicableMarks.length ? combineVerdicts(applicableMarks) : fileVerdict;
        item.conflict = fileVerdict && fileVerdict !== browserVerdict ? { fileVerdict, browserVerdict } : null;
      }
    }
  }

  /** Run `edit` and save. Items not in `targets` keep a verdict whose range the edit removed. */
  applyEdit(targets, edit) {
    const previousVerdicts = new Map(this.items.filter((item) => item.verdict).map((item) => [item, item.verdict]));
    edit();
    this.update();
    for (const [item, verdict] of previousVerdicts) {
      if (!item.verdict && !targets.includes(item)) item.recording.store.marks.push(markItem(item, verdict));
    }
    this.save();
  }

  /** Mark `item` with `verdict`, and return a function that undoes this. */
  setVerdict(item, verdict) {
    const { store } = item.recording;
    const previousMarks = new Map(this.activeStores.map((other) => [other, [...other.marks]]));
    const findReplaced = (field) => this.collectRanges(store, field).filter((range) => appliesTo(range, item) || overlapsMostOfShorter(range, item));
    this.applyEdit([item], () => {
      const marks = findReplaced("marks");
      const overrides = new Set([...findReplaced("fileRows").map((row) => row.signature), ...marks.flatMap((mark) => mark.overrides)]);
      for (const { owner, original } of marks) owner.marks.splice(owner.marks.indexOf(original), 1);
      store.marks.push(markItem(item, verdict, [...overrides]));
    });
    return () => {
      for (const [other, marks] of previousMarks) other.marks = marks;
      this.save();
    };
  }

  resolveConflicts(keepsBrowserMarks) {
    this.applyEdit(this.items.filter((item) => item.conflict), () => {
      for (const { mark, row } of this.conflicts) {
        if (keepsBrowserMarks) mark.overrides.push(row.signature);
        else Object.assign(mark, createMark(row, row.verdict));
      }
    });
  }

  /**
   * Read the marks of 0.2.0, whose keys are "fastad START END SCORE PATH". A path does not identify
   * a recording, so a mark is verified only if an item has the same score or the same time range.
   */
  readLegacyMarks(recordings) {
    const storesByPath = new Map(recordings.toReversed().map((recording) => [recording.path, recording.store]));
    try {
      for (const [key, verdict] of Object.entries(localStorage)) {
        const [, start, end, score, path] = key.match(/^fastad (\S+) (\S+) (\S+) (.*)$/s) ?? [];
        const store = storesByPath.get(path), mark = createMark({ start: +start, end: +end }, verdict);
        const items = store?.items.filter((item) => appliesTo(mark, item)) ?? [];
        const isVerified = items.some((item) => item.score === +score || (item.start === mark.start && item.end === mark.end));
        if (items.length && (isVerified || verdict)) this.legacyMarks.push({ store, mark, isVerified });
      }
    } catch {
      this.onStorageError();
    }
  }

  listPendingLegacyMarks(candidates = this.legacyMarks) {
    return candidates.filter(({ store, mark }) => !store.marks.some((other) => overlapsMostOfShorter(mark, other)));
  }

  importLegacyMarks(candidates = this.legacyMarks) {
    for (const { store, mark } of this.listPendingLegacyMarks(candidates)) store.marks.push(mark);
    this.save();
  }

  get isEmpty() {
    return ![...this.stores.values()].some((store) => store.effectiveRanges.length);
  }

  /** Download all verdicts as verdicts.csv, including those on items that this report omits. */
  downloadCsv() {
    // The ./ prefix prevents spreadsheet formula injection, and refers to the same file.
    const quotePath = (path) => `"${path.replace(/^[=+\-@\s]/, "./$&").replaceAll('"', '""')}"`;
    const stores = [...this.stores.values()].filter((store) => store.effectiveRanges.length).sort((a, b) => a.recording.path.localeCompare(b.recording.path));
    const hasRegions = stores.some((store) => store.effectiveRanges.some((range) => range.region));
    const rows = stores.flatMap(({ recording, effectiveRanges }) => {
      const distinctRanges = [];
      for (const range of effectiveRanges.toSorted((a, b) => a.verdict.localeCompare(b.verdict))) {
        if (!distinctRanges.some((other) => overlapsMostOfLonger(range, other))) distinctRanges.push(range); // incidents first
      }
      // Two decimals, since some locales parse the dot in 61.120 as a thousands separator.
      return distinctRanges
        .sort((a, b) => a.start - b.start)
        .map(({ start, end, verdict, region }) => [
          quotePath(recording.path), start.toFixed(2), Math.max(end, start + 0.01).toFixed(2), verdict, recording.contentId,
          ...(hasRegions ? [formatRegion(region)] : []),
        ]);
    });
    const text = [`\ufeffvideo,start,end,verdict,content_id${hasRegions ? ",region" : ""}`, ...rows, ""].join("\r\n");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    link.download = "verdicts.csv";
    link.click();
  }
}

"""The table of a search's matches."""

from fastad.cli.formatting import format_table
from fastad.query.api import OpenSearch
from fastad.query.matches import ChangeMatch, Match
from fastad.utils.clock_text import ClockFormatter
from fastad.utils.text import escape_unprintable, format_count
from fastad.utils.timecodes import format_duration, format_timecode


def format_matches(pending_search: OpenSearch, is_ranked: bool, max_count: float) -> str:
    """Return a heading, a row for each match, and what the search could not see.

    A count above `max_count` is shown as a lower bound.
    """
    matches, match_count = list(pending_search.matches), pending_search.match_count
    coverage = pending_search.coverage
    amount = format_count(int(min(match_count, max_count)), pending_search.noun)
    heading = f"{'Over ' * (match_count > max_count)}{amount} {coverage.description}"
    footer = [f"note: {escape_unprintable(note)}" for note in coverage.notes]
    if len(matches) < match_count and not is_ranked:
        footer.insert(
            0,
            f"These are the first {len(matches):,}. Narrow the search, rank it "
            "with --top N, or list all with --json.",
        )
    table = ""
    if changes := [match for match in matches if isinstance(match, ChangeMatch)]:
        table = _format_changes(changes)
    elif matches:
        table = _format_tracks(matches)
    return "\n\n".join(filter(None, [escape_unprintable(heading), table, "\n".join(footer)]))


def _format_tracks(matches: list[Match]) -> str:
    formatter = ClockFormatter((match.time for match in matches if match.time), always_date=True)
    columns = {  # each key is an alignment and a heading
        ">#": [str(number) for number in range(1, len(matches) + 1)],
        "<camera": [match.camera for match in matches],
        "<time": [formatter.format_time(m.time) if m.time else "unknown" for m in matches],
        ">length": [format_duration(match.end - match.start) for match in matches],
        ">score": [f"{match.score:.1f}" for match in matches],
    }
    if any(match.similarity is not None for match in matches):
        columns[">similarity"] = [f"{match.similarity:.3f}" for match in matches]
    if any(match.label for match in matches):  # the index is embedded, so `--like` takes an ID
        columns["<label"] = [match.label or "" for match in matches]
        columns["<id"] = [match.id for match in matches]
    columns["<at"] = [format_timecode(match.start) for match in matches]
    columns["<in file"] = [escape_unprintable(match.path) for match in matches]
    rows = [[key[1:] for key in columns], *map(list, zip(*columns.values(), strict=True))]
    return format_table(rows, "".join(key[0] for key in columns))


def _format_changes(matches: list[ChangeMatch]) -> str:
    """Return two rows for each change: one for before, and one for after."""
    times = (moment.time for match in matches for moment in (match.before, match.after))
    formatter = ClockFormatter(filter(None, times), always_date=True)
    rows = [("#", "camera", "change", "by track", "", "time", "at", "in file")]
    for number, match in enumerate(matches, 1):
        cells = str(number), match.camera, match.change, match.track or "none seen"
        for name, moment in (("before", match.before), ("after", match.after)):
            time = formatter.format_time(moment.time) if moment.time else "unknown"
            position = format_timecode(moment.offset), escape_unprintable(moment.path)
            rows.append((*cells, name, time, *position))
            cells = "", "", "", ""
    return format_table(rows, "><<<<<<<")

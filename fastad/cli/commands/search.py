"""The `search` subcommand."""

import math
import os
import sys
from itertools import batched
from typing import Any

import click

from fastad.cli import options as shared
from fastad.cli.common import StrictCommand
from fastad.cli.output_config import OutputConfig
from fastad.cli.terminal import print_diagnostic
from fastad.defaults import DEFAULT_RANKED_MATCH_COUNT, TRACK_LABELS
from fastad.utils.allocator import suspend_garbage_collection
from fastad.utils.polygons import list_regions

_MAX_TABLE_ROWS = 100
_JSON_BATCH_SIZE = 512  # lines in one write, since stdout may be unbuffered
_MAX_REGION_COUNT = 100_000  # testing every further track would double the time of a search
_MAX_EXPORTED_MATCHES = 5000  # more than a report lists


@click.command(cls=StrictCommand)
@click.argument("directory", metavar="DIR")
@click.argument("text", nargs=-1, metavar="[TEXT]")
@click.option("--like", metavar="ID", help="Rank by similarity to this track or event.")
@click.option(
    "--label",
    multiple=True,
    metavar="NAME",
    help=f"Only this kind of object: {', '.join(TRACK_LABELS)}, or vehicle. May be repeated.",
)
@click.option(
    "--camera", multiple=True, metavar="NAME", help="A camera to search. May be repeated."
)
@click.option(
    "--region",
    multiple=True,
    metavar="REGION",
    help="Only what passed here: X,Y,WIDTH,HEIGHT in pixels, a polygon's X,Y vertices, or a mask "
    "image that is white in the region. May be repeated.",
)
@click.option(
    "--from",
    "start",
    metavar="TIME",
    help="The earliest time: 2026-03-14, '2026-03-14 08:30', today or 'yesterday 14:00'.",
)
@click.option("--to", "end", metavar="TIME", help="The latest time. A day includes all of it.")
@click.option(
    "--changed",
    is_flag=True,
    help="List each time that --region changed, as when something was left, taken, parked or "
    "opened.",
)
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="N",
    help="List the N highest-scoring matches, or with TEXT or --like the N most similar "
    f"[default there: {DEFAULT_RANKED_MATCH_COUNT}].",
)
@shared.json_option
@click.option("--report", metavar="HTML", help="Write a page for reviewing the matches.")
@shared.recap_option
@shared.clip_options
@shared.clock_option
@shared.encoder_options
@shared.jobs_option
def search(directory: str, text: tuple[str, ...], jobs: int | None, **options: Any) -> None:
    """List what moved in the index DIR, by camera, region and time, without reading any video.

    After `fastad index --embed`, a TEXT such as "white van" ranks the matches by how well they fit.

    Example: fastad search recorder.index --camera ch01 --region 400,80,120,260 --from yesterday
    """
    with suspend_garbage_collection():
        from fastad.cli.search_table import format_matches
        from fastad.query.api import Query, open_search

    if len(text) > 1:
        raise click.UsageError(
            f"expected one TEXT, got {text[0]!r} and {text[1]!r}. Put quotes around a value that "
            "has a space."
        )
    options["text"] = text[0] if text else None
    query = Query(**{name: options.pop(name) for name in Query._fields})
    config = OutputConfig(**{name: value for name, value in options.items() if value is not None})
    shared.check_clip_options()
    review_writer = None
    if config.has_review_output:
        from fastad.cli.review_writer import ReviewWriter

        review_writer = ReviewWriter(config, [], [*list_regions(query.region)], jobs)
    row_limit = None if config.as_json or query.is_ranked else _MAX_TABLE_ROWS
    max_count = _MAX_REGION_COUNT if query.region and not review_writer else math.inf
    limit = None if review_writer else row_limit
    with open_search(directory, query, limit, max_count) as pending_search:
        if review_writer:
            if not query.is_ranked and pending_search.match_count > _MAX_EXPORTED_MATCHES:
                raise click.UsageError(
                    f"{pending_search.match_count:,} matches are too many to export; narrow the "
                    f"search to {_MAX_EXPORTED_MATCHES:,}, or choose a number with --top."
                )
            result = pending_search.collect()
            pending_search = pending_search._replace(matches=iter(result[:row_limit]))
        try:
            if config.as_json:
                for note in pending_search.coverage.notes:
                    print_diagnostic("note", note)
                for matches in batched(pending_search.matches, _JSON_BATCH_SIZE, strict=False):
                    sys.stdout.write("".join([f"{match.to_json()}\n" for match in matches]))
            else:
                print(format_matches(pending_search, query.is_ranked, max_count))
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has what it needs
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if review_writer:
        from fastad.review.search_results import convert_search_result, describe_search

        sys.exit(review_writer.write(convert_search_result(result), describe_search(result)))

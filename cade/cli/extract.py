"""The `cade.extract` command, which extracts features from labeled videos."""

import time
from collections import Counter
from typing import Any

import click

from cade.backbones.config import DEFAULT_BACKBONE
from cade.cli import options
from cade.data.domains import normalize_scene_name
from cade.extraction.pipeline import run_extraction
from fastad.extension.commands import (
    Command,
    ProgressBar,
    check_output_directory,
    create_jobs_option,
    format_duration,
    format_table,
)
from fastad.extension.utils import ExecutionContext, escape_unprintable


@click.command(cls=Command)
@click.argument("videos", nargs=-1, required=True, metavar="VIDEOS...")
@click.option(
    "-o", "--out", required=True, metavar="DIR", help="Output directory for the features."
)
@click.option("--tracks", is_flag=True, help="Make bags of tracks, not features of whole frames.")
@click.option(
    "--model",
    metavar="FILE",
    help="With --tracks, the fastad model of every site.  "
    "[default: fitted on each site's normal training videos]",
)
@options.backbone_options(f"[default: {DEFAULT_BACKBONE}; with --tracks, fastad's encoder]")
@create_jobs_option(
    "Decoder processes, or videos at once with --tracks.  "
    "[default: 1; one per core for whole frames with CUDA]"
)
@options.scheduler_option
@click.pass_context
def command(
    ctx: click.Context, /, videos: tuple[str, ...], out: str, **extraction_options: Any
) -> None:
    """Extract features from labeled videos for cade.train. A rerun processes only new videos.

    VIDEOS is a directory of SITE/normal/ and SITE/abnormal/, or a CSV file with the columns video,
    label and site.

    Example: python -m cade.extract clips/ -o features/
    """
    if not extraction_options["tracks"]:
        if extraction_options["model"] is not None:
            raise click.UsageError("--model needs --tracks.")
    elif extraction_options["precision"] != "auto" or extraction_options["batch"]:
        raise click.UsageError("--precision and --batch do not apply to --tracks.")
    check_output_directory(out)
    options.check_dependencies("transformers")
    start_time = time.perf_counter()
    with ProgressBar(videos[0]) as progress_bar:
        context = ExecutionContext(progress_bar, progress_bar.report_diagnostic)
        summary = run_extraction(videos, out, context, **extraction_options)
    if summary.annotations:
        video_counts = Counter(
            (normalize_scene_name(annotation.scene), annotation.label)
            for annotation in summary.annotations
        )
        sites = {
            normalize_scene_name(annotation.scene): annotation.scene
            for annotation in summary.annotations
        }
        rows = [
            [site, str(video_counts[key, 0]), str(video_counts[key, 1])]
            for key, site in sites.items()
        ]
        click.echo(format_table([["site", "normal", "abnormal"], *rows], "<>>"))
        reused_text = (
            f" ({summary.reused_count} from an earlier run)" if summary.reused_count else ""
        )
        count_text = (
            f"{len(summary.annotations)} video{'s' if len(summary.annotations) > 1 else ''}"
        )
        elapsed = format_duration(time.perf_counter() - start_time)
        click.echo(
            f"\n{escape_unprintable(out)}  {count_text}{reused_text}, "
            f"{summary.frame_count:,} frames read in {elapsed}"
        )
    ctx.exit(bool(summary.problems))

"""The `detect` subcommand."""

import sys
from typing import TYPE_CHECKING

import click

import fastad
from fastad.cli import options as shared
from fastad.cli.common import StrictCommand
from fastad.utils.allocator import enable_huge_pages, suspend_garbage_collection

if TYPE_CHECKING:
    from fastad.cli.output_config import OutputConfig
    from fastad.core.config import FitConfig, RecognitionConfig, ScanConfig


@click.command(cls=StrictCommand)
@shared.inputs_argument
@shared.model_option
@shared.result_options
@shared.review_options
@shared.time_range_options
@shared.input_options
@click.option(
    "--resume",
    metavar="DIR",
    help="Keep an index here, as `fastad index` does. A rerun scans only new or changed inputs.",
)
@shared.quick_option
@shared.recognition_options
@shared.tuning_options
@shared.training_options
@shared.pass_configs("fit_config", "scan_config", "recognition_config", "output_config")
def detect(
    inputs: tuple[str, ...],
    model_path: str | None,
    fit_config: FitConfig,
    scan_config: ScanConfig,
    recognition_config: RecognitionConfig,
    output_config: OutputConfig,
) -> None:
    """List the unusual moments in each INPUT.

    With no model, it learns what is normal from the inputs themselves: one model per camera
    view, from all of its files.

    Example: fastad detect lobby.avi --report lobby.html
    """
    enable_huge_pages()
    with suspend_garbage_collection():
        from fastad.cli.batch import run_detection

        model = None if model_path is None else fastad.load(model_path)
    sys.exit(
        run_detection(
            inputs, model, model_path, fit_config, scan_config, recognition_config, output_config
        )
    )

"""The `demo` subcommand."""

import os
import sys
from typing import TYPE_CHECKING

import click

from fastad.cli import options as shared
from fastad.cli.common import StrictCommand
from fastad.cli.terminal import print_diagnostic
from fastad.utils.timecodes import format_timecode

if TYPE_CHECKING:
    from fastad.cli.output_config import OutputConfig
    from fastad.core.config import FitConfig, ScanConfig


@click.command(cls=StrictCommand)
@click.option(
    "-o", "--output", metavar="MP4", help="The video to write.  [default: in a temporary directory]"
)
@shared.result_options
@shared.pass_configs("fit_config", "scan_config", "output_config")
def demo(
    output: str | None, fit_config: FitConfig, scan_config: ScanConfig, output_config: OutputConfig
) -> None:
    """Generate a synthetic video with one anomaly, and detect it.

    Example: fastad demo -o demo.mp4
    """
    import tempfile

    from fastad import demo
    from fastad.cli.batch import run_detection
    from fastad.cli.output_checks import check_output_file
    from fastad.core.config import NO_RECOGNITION
    from fastad.utils.files import atomic_write

    output = output or os.path.join(tempfile.mkdtemp(prefix="fastad-"), "demo.mp4")
    check_output_file(output, [])
    with atomic_write(output) as file:
        demo.write_video(file, demo.generate_frames())
    start_timecode, end_timecode = map(format_timecode, demo.CART_INTERVAL_SECONDS)
    print_diagnostic(
        "note",
        f"people keep to a path; from {start_timecode} to {end_timecode} a cart crosses the lawn",
    )
    sys.exit(
        run_detection([output], None, None, fit_config, scan_config, NO_RECOGNITION, output_config)
    )

"""The top-level `fastad` command group."""

import click

from fastad.cli.commands.demo import demo
from fastad.cli.commands.detect import detect
from fastad.cli.commands.evaluate import evaluate
from fastad.cli.commands.fit import fit
from fastad.cli.commands.index import index
from fastad.cli.commands.info import info
from fastad.cli.commands.report import report_results
from fastad.cli.commands.search import search
from fastad.cli.commands.serve import serve
from fastad.cli.commands.teach import teach
from fastad.cli.commands.watch import watch
from fastad.cli.common import CONTEXT_SETTINGS, ErrorReportingCommand


class _CommandGroup(ErrorReportingCommand, click.Group):
    """A click group that reports its subcommands' errors in one line."""


@click.group(
    cls=_CommandGroup,
    commands=[
        demo,
        detect,
        evaluate,
        fit,
        index,
        info,
        report_results,
        search,
        serve,
        teach,
        watch,
    ],
    context_settings=CONTEXT_SETTINGS,
)
@click.version_option(package_name="fastad")
def cli() -> None:
    """Find the few unusual moments in fixed-camera video.

    An INPUT is a video, a directory of videos or a directory of numbered images.

    Example: fastad detect lobby.avi
    """

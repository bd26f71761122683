"""Click parameter types and options shared by subcommands, and their conversion to configs."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, override

import click

from fastad.cli.common import compose_decorators
from fastad.defaults import (
    DEFAULT_ERROR_BOUND,
    DEFAULT_FALSE_ALARMS_PER_HOUR,
    DEFAULT_METHOD,
    DEFAULT_SPARSITY,
    MAX_FALSE_ALARMS_PER_HOUR,
    MAX_GRID_SIZE,
    METHODS,
)
from fastad.errors import ConfigError
from fastad.utils.allocator import suspend_garbage_collection
from fastad.utils.timecodes import CLIP_PADDING_SECONDS, parse_timecode
from fastad.utils.worker_pool import MAX_JOB_COUNT

if TYPE_CHECKING:
    from fastad.core.config import FitConfig


class PositiveFloatType(click.FloatRange):
    """A float in the open interval (0, `upper_bound`). Unlike FloatRange, it rejects NaN."""

    def __init__(self, upper_bound: float) -> None:
        super().__init__(0, upper_bound, min_open=True, max_open=True)

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("expected a number, got nan.", param, ctx)
        return number


class TimecodeType(click.ParamType):
    """A time in seconds or as HH:MM:SS, converted to seconds."""

    name = "time"

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return parse_timecode(value)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


def create_fps_option(help_text: str) -> Callable:
    """Return a decorator that adds `--fps` with `help_text`."""
    return click.option("--fps", type=PositiveFloatType(1000), metavar="RATE", help=help_text)


def create_jobs_option(help_text: str) -> Callable:
    """Return a decorator that adds `--jobs` with `help_text`."""
    return click.option(
        "-j", "--jobs", type=click.IntRange(1, MAX_JOB_COUNT), metavar="N", help=help_text
    )


inputs_argument = click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
fps_option = create_fps_option(
    "Frame rate of inputs that have no timestamps.  [default: the model's, or 25]"
)
jobs_option = create_jobs_option(
    "Files, or chunks of one, to process in parallel.  [default: one per core]"
)
input_options = compose_decorators(
    fps_option,
    jobs_option,
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Run on the workers of this Dask scheduler, which must see the same paths.",
    ),
)
time_range_options = compose_decorators(
    click.option(
        "--start", type=TimecodeType(), help="Start time in each input: seconds or HH:MM:SS."
    ),
    click.option("--end", type=TimecodeType(), help="End time in each input."),
)
quick_option = click.option(
    "--quick",
    is_flag=True,
    help="For mostly empty footage: decode between two keyframes only if they differ. It can miss "
    "what is in view for less than the keyframe interval.",
)
model_option = click.option(
    "--model", "model_path", metavar="MODEL", help="A model from `fastad fit`."
)
verdicts_option = click.option(
    "--verdicts",
    multiple=True,
    metavar="CSV",
    help="Verdicts from a report, or an index directory with those of its inbox. May be repeated.",
)
clip_options = compose_decorators(
    click.option("--clips", metavar="DIR", help="Save a clip of each event in this directory."),
    click.option(
        "--lead",
        type=TimecodeType(),
        metavar="SECONDS",
        help=f"Footage to show before and after each event.  [default: {CLIP_PADDING_SECONDS:g}]",
    ),
    click.option(
        "--draw",
        flag_value=True,
        default=None,
        help="Draw the bounding box and score on the clips.",
    ),
)
time_options = compose_decorators(
    click.option(
        "--recorded-at",
        metavar="TIME",
        help="When the recording began, if that is not found: '2026-03-14 08:30:00', its pattern "
        "in the paths, such as '%d-%m-%Y*%H.%M.%S', or 'container' to trust the metadata.",
    ),
    click.option(
        "--time-zone",
        metavar="ZONE",
        help="The recorder's time zone, such as Europe/Berlin, or +01:00 for a clock without "
        "daylight saving time.  [default: this machine's]",
    ),
)
clock_option = click.option(
    "--clock", flag_value=True, default=None, help="Draw the camera and the time on the clips."
)
recap_option = click.option(
    "--recap",
    metavar="MP4",
    help="Write one video of the events in time order, with camera, clock and box.",
)
review_options = compose_decorators(clip_options, clock_option, verdicts_option, time_options)
tuning_options = compose_decorators(
    click.option(
        "--false-alarms",
        type=PositiveFloatType(MAX_FALSE_ALARMS_PER_HOUR),
        metavar="N",
        help="Target false alarms per hour; higher is more sensitive."
        f"  [default: the model's, or {DEFAULT_FALSE_ALARMS_PER_HOUR:g}]",
    ),
    click.option(
        "--watch",
        multiple=True,
        metavar="REGION",
        help="Region of interest: X,Y,WIDTH,HEIGHT in pixels, a polygon's X,Y vertices, or a mask "
        "image that is white in the region. May be repeated.",
    ),
    click.option(
        "--ignore", multiple=True, metavar="REGION", help="Region to exclude, as for --watch."
    ),
)
training_options = compose_decorators(
    click.option(
        "--grid",
        type=click.IntRange(1, MAX_GRID_SIZE),
        metavar="N",
        help="Analyze at N times the resolution, for wide views with small objects.  [default: 1]",
    ),
    click.option(
        "--method",
        type=click.Choice(list(METHODS)),
        help=f"Detection method.  [default: {DEFAULT_METHOD}]",
    ),
    click.option(
        "--exact",
        flag_value=True,
        default=None,
        help="Disable lossy decoding optimizations. Slower.",
    ),
    click.option(
        "--lambda",
        "bound",
        type=PositiveFloatType(100),
        metavar="BOUND",
        help=f"The paper's lambda: the maximum reconstruction error of a normal cube."
        f"  [default: {DEFAULT_ERROR_BOUND:g}]",
    ),
    click.option(
        "-s",
        "--sparsity",
        "size",
        type=click.IntRange(1, 99),
        metavar="S",
        help=f"The paper's s: basis vectors per combination.  [default: {DEFAULT_SPARSITY}]",
    ),
)
encoder_options = compose_decorators(
    click.option(
        "--encoder",
        metavar="MODEL",
        help="Hugging Face ID or directory of the model that recognizes objects.",
    ),
    click.option(
        "--device", metavar="DEVICE", help="Run that model on cpu, cuda or cuda:N.  [default: auto]"
    ),
)
recognition_options = compose_decorators(
    click.option(
        "--alert-on",
        multiple=True,
        metavar="TEXT",
        help="Also report each object that fits this description. May be repeated.",
    ),
    click.option(
        "--ranker", metavar="RUN", help="Also report the incidents that `fastad teach` taught RUN."
    ),
    click.option(
        "--appearance",
        is_flag=True,
        help="Also report objects that look unlike those that the camera has seen.",
    ),
    encoder_options,
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
result_options = compose_decorators(
    click.option(
        "--top",
        type=click.IntRange(1),
        metavar="N",
        help="List each camera's N highest-scoring events, even those below the threshold.",
    ),
    json_option,
    click.option("--scores", metavar="CSV", help="Write every frame's score to this file."),
    click.option("--report", metavar="HTML", help="Write a page for reviewing the events."),
    recap_option,
)


def pass_configs(
    *config_names: Literal[
        "fit_config",
        "scan_config",
        "watch_config",
        "camera_config",
        "recognition_config",
        "output_config",
    ],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that passes a command `config_names` instead of the options in them.

    An option belongs to the config that has a field of its name. If unset, it gets that field's
    default.
    """

    def decorate(command_fn: Callable[..., None]) -> Callable[..., None]:
        @wraps(command_fn)
        def run_command(**parameters: object) -> None:
            with suspend_garbage_collection():
                from fastad.cli.output_config import OutputConfig
                from fastad.core.config import FitConfig, RecognitionConfig, ScanConfig
                from fastad.core.watch_config import CameraConfig, WatchConfig

            config_classes: dict[str, type] = {
                "fit_config": FitConfig,
                "scan_config": ScanConfig,
                "watch_config": WatchConfig,
                "camera_config": CameraConfig,
                "recognition_config": RecognitionConfig,
                "output_config": OutputConfig,
            }
            for config_name in config_names:
                config_class = config_classes[config_name]
                values = {
                    field.name: value
                    for field in fields(config_class)
                    if (value := parameters.pop(field.name, None)) is not None
                }
                with convert_value_errors():
                    parameters[config_name] = config_class(**values)
            command_fn(**parameters)

        return run_command

    return decorate


def check_clip_options() -> None:
    """Raise UsageError if the current command has --lead, --draw or --clock to no effect."""
    parameters = click.get_current_context().params
    outputs_by_option = {"lead": ["clips", "recap"], "draw": ["clips"], "clock": ["clips"]}
    for name, outputs in outputs_by_option.items():
        if parameters.get(name) is not None and all(parameters.get(o) is None for o in outputs):
            flags = " or ".join(f"--{output}" for output in outputs if output in parameters)
            raise click.UsageError(f"--{name} requires {flags}.")


def list_region_arguments(config: FitConfig) -> list[str]:
    """Return the `--watch` and `--ignore` values in `config`, which may be mask image paths."""
    return [str(region) for region in (*config.watch, *config.ignore)]


@contextmanager
def convert_value_errors() -> Iterator[None]:
    """Convert ValueError to UsageError. Wrap only argument validation, or it will hide bugs."""
    try:
        yield
    except ConfigError:
        raise  # StrictCommand converts it, with the option's flag
    except ValueError as error:
        raise click.UsageError(f"{error}.") from None

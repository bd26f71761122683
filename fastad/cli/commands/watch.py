"""The `watch` subcommand."""

import math
import sys
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import click

import fastad
from fastad.cli import live_output
from fastad.cli import options as shared
from fastad.cli.common import StrictCommand
from fastad.defaults import DEFAULT_TIMEOUT_SECONDS, DEFAULT_WARM_UP_SECONDS
from fastad.errors import get_error_message

if TYPE_CHECKING:
    from fastad.core.config import FitConfig, RecognitionConfig
    from fastad.core.watch_config import CameraConfig, WatchConfig


@click.command(cls=StrictCommand)
@click.argument("urls", nargs=-1, metavar="URL...", envvar="FASTAD_URLS")
@click.option(
    "--config",
    "config_path",
    metavar="TOML",
    help="Take the cameras and their settings from this file. Other options override it.",
)
@click.option(
    "--model",
    "model_paths",
    multiple=True,
    metavar="MODEL",
    help="A model from `fastad fit`: one for all cameras, or one for each, in URL order.",
)
@click.option("--name", "names", multiple=True, help="A name for each camera, in URL order.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON lines on a terminal too.")
@click.option(
    "--webhook",
    multiple=True,
    metavar="URL",
    envvar="FASTAD_WEBHOOK",
    help="POST each alert here, and each failure of a camera or the disk. May be repeated.",
)
@click.option(
    "--mqtt",
    multiple=True,
    metavar="URL",
    envvar="FASTAD_MQTT",
    help="Publish the same messages to mqtt://HOST/TOPIC. May be repeated.",
)
@click.option(
    "--notify",
    multiple=True,
    metavar="URL",
    envvar="FASTAD_NOTIFY",
    help="Send each event's picture to the phone or chat at this Apprise URL. May be repeated.",
)
@click.option(
    "--home-assistant",
    metavar="URL",
    envvar="FASTAD_HOME_ASSISTANT",
    help="Announce the cameras to Home Assistant, through its broker at mqtt://HOST.",
)
@click.option("--public-url", metavar="URL", help="The inbox that notifications link to.")
@click.option(
    "--schedule",
    multiple=True,
    metavar="PERIOD",
    help="Send events only in this period, such as 'mon-fri 18:00-07:00'. May be repeated.",
)
@click.option(
    "--cooldown",
    type=shared.TimecodeType(),
    help="After an event, send only a much stronger one for this long.  [default: 0]",
)
@click.option(
    "--send-pictures", is_flag=True, help="Add each event's picture for --webhook and --mqtt."
)
@click.option(
    "--send-notices", is_flag=True, help="Send all other notices to --webhook and --mqtt too."
)
@shared.clip_options
@click.option(
    "--warm-up",
    type=shared.TimecodeType(),
    help=f"With no model, the training time before the first alert."
    f"  [default: {DEFAULT_WARM_UP_SECONDS:g}]",
)
@click.option(
    "--state",
    metavar="DIR",
    help="Directory for trained models and undelivered alerts."
    "  [default: fastad's configuration directory]",
)
@click.option(
    "--index", metavar="DIR", help="Add all that moves to the index in DIR, for `fastad search`."
)
@click.option(
    "--embed",
    is_flag=True,
    help="Embed and label the tracks in --index, for a search by text. Requires fastad[cade].",
)
@click.option(
    "--max-age",
    metavar="AGE",
    help="Delete what cameras stored in --index and --clips at this age, such as 30d, except "
    "marked incidents.",
)
@click.option(
    "--max-size", metavar="SIZE", help="Also delete the oldest of it above this size, such as 20GB."
)
@shared.recognition_options
@click.option(
    "--timeout",
    type=shared.TimecodeType(),
    help=f"Reconnect after this long without a frame.  [default: {DEFAULT_TIMEOUT_SECONDS:g}]",
)
@click.option(
    "--insecure", is_flag=True, help="Accept any TLS certificate from a camera, even self-signed."
)
@click.option(
    "--speed",
    type=click.FloatRange(0, math.inf, min_open=True),
    metavar="N",
    help="Replay a file N times as fast; inf is as fast as it can be read.  [default: 1]",
)
@shared.fps_option
@shared.tuning_options
@shared.training_options
@shared.pass_configs("watch_config", "camera_config", "fit_config", "recognition_config")
def watch(
    urls: tuple[str, ...],
    config_path: str | None,
    model_paths: tuple[str, ...],
    names: tuple[str, ...],
    as_json: bool,
    watch_config: WatchConfig,
    camera_config: CameraConfig,
    fit_config: FitConfig,
    recognition_config: RecognitionConfig,
) -> None:
    """Watch live cameras, and alert when each event opens and closes.

    A URL is rtsp://, http://, a device such as /dev/video0, or a file to replay. --clips saves
    a snapshot too. To keep passwords off the command line, set FASTAD_URLS, FASTAD_WEBHOOK,
    FASTAD_MQTT, FASTAD_NOTIFY and FASTAD_HOME_ASSISTANT instead.

    Example: fastad watch rtsp://192.168.1.20/stream --clips alerts/
    """
    from fastad.cli.output_checks import check_output_directory
    from fastad.live.camera_specs import create_camera_specs

    context = click.get_current_context()
    if config_path is not None:
        watcher = fastad.Watch.from_config(config_path, **_get_overrides(context))
    else:
        if not urls:
            raise click.UsageError("Missing argument 'URL...', or --config.")
        shared.check_clip_options()
        if model_paths and context.params["warm_up"] is not None:
            raise click.UsageError("--warm-up applies to training and cannot be used with --model.")
        models = [fastad.load(path) for path in model_paths]
        with shared.convert_value_errors():
            cameras = create_camera_specs(
                urls, names, models or None, camera_config, fit_config, recognition_config
            )
            watcher = fastad.Watch._from_cameras(cameras, watch_config)
    config = watcher._runtime.config
    for directory in (config.clips, config.state, config.index):
        if directory is not None:
            check_output_directory(str(directory))
    live_output.handle_stop_signals(watcher.stop, watcher)
    has_sinks = bool(watcher._receivers)
    has_failed = _print_messages(watcher, as_json or not sys.stdout.isatty(), has_sinks)
    live_output.exit_process(has_failed)


def _get_overrides(context: click.Context) -> dict[str, object]:
    """Return the settings on the command line of `context`, which replace a config file's."""
    values = {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        and name not in ("config_path", "as_json")
    }
    if values.keys() & {"urls", "names", "model_paths"}:
        raise click.UsageError("--config names the cameras, so omit URL, --name and --model.")
    return values


def _print_messages(watcher: fastad.Watch, as_json: bool, has_sinks: bool) -> bool:
    """Print the messages of `watcher` until it stops, and return whether anything failed."""
    from fastad.core.diagnostics import DiagnosticCode

    has_failed, failing_stream_names = False, set[str]()
    with closing(iter(watcher)) as messages:
        for message in messages:
            has_failed |= isinstance(message, fastad.Notice) and message.kind == "error"
            stream_name = (
                "standard output" if isinstance(message, fastad.Alert) else "standard error"
            )
            try:
                live_output.print_message(message, as_json)
            except OSError as error:
                # A full disk must not stop delivery to the sinks. A broken pipe means stop.
                if isinstance(error, BrokenPipeError) or not has_sinks:
                    cause = f"all cameras are stopped: {get_error_message(error)}"
                    watcher.send_notice(
                        fastad.Notice.from_code(stream_name, DiagnosticCode.WATCH_ABORTED, cause)
                    )
                    raise
                if stream_name not in failing_stream_names:
                    notice = fastad.Notice.from_code(
                        stream_name,
                        DiagnosticCode.WRITE_FAILED,
                        f"cannot write: {get_error_message(error)}",
                    )
                    watcher.send_notice(notice)
                    with suppress(OSError):
                        live_output.print_message(notice, as_json)
                has_failed = True
                failing_stream_names.add(stream_name)
            else:
                if stream_name in failing_stream_names:
                    failing_stream_names.remove(stream_name)
                    watcher.send_notice(
                        fastad.Notice.from_code(
                            stream_name, DiagnosticCode.WRITE_RECOVERED, "writing works again"
                        )
                    )
    return has_failed

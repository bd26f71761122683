"""`Server`: the cameras and the HTTP server of `fastad serve`, in one process."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from fastad.core.alerts import Alert, Notice
from fastad.core.watch_config import PASSWORD_REQUIRED_PROBLEM, ServerConfig, WatchConfig
from fastad.defaults import DEFAULT_MAX_AGE, DEFAULT_MAX_SIZE
from fastad.errors import ConfigFileError, DatabaseError, FastadError, get_error_message
from fastad.labels.index_verdicts import mark_covered_events
from fastad.live.config_file import ConfigFile, read_config
from fastad.live.config_tables import ConfigTable
from fastad.live.storage.pruning import find_retention_start
from fastad.live.watch import Watch
from fastad.store.database import open_index
from fastad.store.file_locks import lock_file
from fastad.store.open_events import close_abandoned_events
from fastad.teaching.teacher import Teacher
from fastad.utils.files import StrPath
from fastad.utils.hosts import is_loopback_host
from fastad.utils.logs import log_message
from fastad.utils.redaction import reject_addresses

if TYPE_CHECKING:
    import uvicorn
    from starlette.types import ASGIApp

_REQUIRED_MODULES = ("fastapi", "prometheus_client", "uvicorn")
_LOCK_NAME = ".serve.lock"
_DEMO_MAX_SIZE = "200MB"


class Server:
    """A context manager that serves the inbox, and watches the configured cameras, on threads.

    With neither `directory` nor `config`, it runs the demo in a temporary directory. It requires
    the extra `serve`. See docs/serve.md.

    Args:
        directory: The index directory. With cameras, it is created if it is missing, and defaults
            to the config's `index`, or else to the config's path with the suffix `.index`.
        config: Path of the TOML file that names the cameras, or None for no cameras.
        host: The address to listen on, in place of the config's.
        port: The TCP port, or 0 for any free one, in place of the config's.
        password: What a client must present, in place of the config's.
        teach: Whether an Incident verdict teaches its camera's ranker, in place of the config's.
        on_message: Receives each `Alert` and `Notice`, on another thread. By default, notices go
            to the logger "fastad".

    Attributes:
        url: The address of the inbox, once the context is entered.
        directory: The index directory, likewise.
        watch: The `Watch` of the cameras, likewise, or None if there are none. Do not iterate it.

    Raises:
        ValueError: An argument is invalid.
        FastadError: The extra is missing, or `config` has a mistake. On entering the context: the
            address or the directory cannot be used.
    """

    url: str
    directory: Path
    watch: Watch | None = None
    _teacher: Teacher | None = None

    def __init__(
        self,
        directory: StrPath | None = None,
        config: StrPath | None = None,
        *,
        host: str | None = None,
        port: int | None = None,
        password: str | None = None,
        teach: bool | None = None,
        on_message: Callable[[Alert | Notice], None] | None = None,
    ) -> None:
        if not all(map(find_spec, _REQUIRED_MODULES)):
            raise FastadError("serving requires the serve extra: pip install 'fastad[serve]'")
        reject_addresses(directory, config, host)
        if directory is not None and os.path.isfile(directory):
            raise FastadError(f"{directory} is not a directory; for a config file, use --config")
        arguments = {
            "index": directory,
            "host": host,
            "port": port,
            "password": password,
            "teach": teach,
        }
        overrides: dict[str, Any] = {k: v for k, v in arguments.items() if v is not None}
        self._config_path = None if config is None else Path(os.path.abspath(config))
        if config is None:
            watch_config = WatchConfig(index=overrides.pop("index", None))
            self._config = ConfigFile([], watch_config, ServerConfig(**overrides))
        else:
            self._config = read_config(config, overrides)
        self._check_public_url()
        self._is_demo = directory is None and config is None
        self._on_message = on_message or _log_notice
        self._http_server: uvicorn.Server | None = None
        self._threads: list[threading.Thread] = []
        self._exceptions: list[BaseException] = []
        self._stop_event = threading.Event()

    def __enter__(self) -> Self:
        from fastad.serve.listener import create_http_server, get_listener_url, open_listener

        with ExitStack() as exit_stack:
            listener = exit_stack.enter_context(open_listener(self._config.server))
            self.url = get_listener_url(listener)
            if self._is_demo:
                self._configure_demo(exit_stack)
            self._open_index(exit_stack)
            # An earlier release did not show imported verdicts. The index may be read-only.
            with suppress(DatabaseError), open_index(self.directory, "write") as connection:
                mark_covered_events(connection)
            exit_stack.callback(self._join_threads)
            self._http_server = http_server = create_http_server(self._create_app(exit_stack))
            exit_stack.callback(self.stop)
            self._start_thread(lambda: http_server.run([listener]))
            if watch := self.watch:
                self._start_thread(lambda: self._forward_messages(watch))
            if self._teacher:
                exit_stack.enter_context(self._teacher)
            self._exit_stack = exit_stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._exit_stack.close()
        if self._exceptions:
            raise self._exceptions[0]

    def stop(self) -> None:
        """Stop the cameras and the HTTP server, without waiting. This is thread-safe."""
        self._stop_event.set()
        if self.watch:
            self.watch.stop()
        if self._http_server:
            self._http_server.should_exit = True

    def wait(self) -> None:
        """Block until `stop` is called, or until an error that leaving the context then raises."""
        while not self._stop_event.wait(1):  # on Windows, an endless wait ignores Ctrl-C
            pass

    def _check_public_url(self) -> None:
        host = urlsplit(self._config.watch.public_url or "").hostname
        if host and not is_loopback_host(host) and self._config.server.password is None:
            assert self._config_path
            root_table = ConfigTable.read(self._config_path)
            raise root_table.create_error("public_url", PASSWORD_REQUIRED_PROBLEM)

    def _configure_demo(self, exit_stack: ExitStack) -> None:
        from fastad.serve.demo.camera import create_demo_camera

        camera = create_demo_camera()
        directory = exit_stack.enter_context(TemporaryDirectory(prefix="fastad-demo-"))
        self._config = ConfigFile([camera], WatchConfig(index=directory), self._config.server)

    def _open_index(self, exit_stack: ExitStack) -> None:
        """Set `directory` and `watch`, and leave their cleanup to `exit_stack`."""
        cameras, config = self._config.cameras, self._config.watch
        if config.index is not None:
            self.directory = Path(config.index)
        elif cameras and self._config_path:
            self.directory = self._config_path.with_suffix(".index")
        else:
            raise ConfigFileError(
                f"{self._config_path}: nothing to serve; add a [cameras.NAME] table, or an index"
            )
        if not cameras:
            with suppress(DatabaseError), open_index(self.directory, "write", 0) as connection:
                close_abandoned_events(connection)
            with open_index(self.directory):
                return
        state_directory = Path(config.state or self.directory)
        clip_directory = Path(config.clips or self.directory / "clips")
        has_default_limit = config.max_age is None or config.max_size is None
        config = replace(
            config,
            index=self.directory,
            state=state_directory,
            clips=clip_directory,
            max_age=config.max_age or DEFAULT_MAX_AGE,
            max_size=config.max_size or (_DEMO_MAX_SIZE if self._is_demo else DEFAULT_MAX_SIZE),
        )
        for path in (self.directory, state_directory, clip_directory):
            _create_private_directory(path)
        with open_index(self.directory, "create") as connection:
            busy_message = f"another server is already watching cameras into {self.directory}"
            exit_stack.enter_context(lock_file(self.directory / _LOCK_NAME, busy_message))
            first_pruned_id = find_retention_start(connection)
        self.watch = Watch._from_cameras(cameras, config)
        if first_pruned_id and has_default_limit:  # `watch` stored that footage without limits
            self.watch._runtime.first_pruned_id = first_pruned_id
            text = "footage from before its first `serve` is kept; to prune it too, set both "
            self._on_message(
                Notice(str(self.directory), "retention", f"{text}max_age and max_size")
            )
        # The demo's shapes are not worth the download of an encoder.
        teaches = self._config.server.teach and not self._is_demo
        self._teacher = Teacher(self.directory, self.watch._runtime, teaches)

    def _create_app(self, exit_stack: ExitStack) -> ASGIApp:
        from fastad.serve.access.middleware import protect_app
        from fastad.serve.api import close_api
        from fastad.serve.app import create_app
        from fastad.serve.context import ServerContext

        context = ServerContext(
            self.directory,
            self.watch,
            self._config_path,
            has_password=self._config.server.password is not None,
            is_demo=self._is_demo,
            teacher=self._teacher,
        )
        exit_stack.callback(close_api, app := create_app(context))
        return protect_app(
            app,
            self._config.server,
            self._config.watch.public_url,
            Path(self._config.watch.state or self.directory),
            lambda text: self._on_message(Notice(self.url, "error", text)),
        )

    def _start_thread(self, run_fn: Callable[[], None]) -> None:
        def run_until_failure() -> None:
            try:
                run_fn()
            except BaseException as error:  # re-raised by `__exit__`
                self._exceptions.append(error)
                self.stop()

        self._threads.append(threading.Thread(target=run_until_failure, daemon=True))
        self._threads[-1].start()

    def _join_threads(self) -> None:
        for thread in self._threads:
            thread.join()

    def _forward_messages(self, watch: Watch) -> None:
        with closing(watch.iter_messages(until_stopped=True)) as messages:
            for message in messages:
                self._on_message(message)


def _create_private_directory(path: Path) -> None:
    """Create `path` for this user alone if it is missing, and check that it is writable."""
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        message = f"{path}: cannot create the directory: {get_error_message(error)}"
        raise FastadError(message) from None
    if not os.access(path, os.W_OK):
        raise FastadError(f"{path}: the directory is read-only")


def _log_notice(message: Alert | Notice) -> None:
    if isinstance(message, Notice):
        level = logging.ERROR if message.kind == "error" else logging.INFO
        log_message(level, f"{message.source}: {message.text}")

"""Real servers on the loopback interface, and `fastad watch` as a subprocess."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import av
import pytest

from tests.support.media import REPOSITORY_ROOT

PASSWORD = "hunter2secret"
_EXECUTABLE_SEARCH_PATH = os.pathsep.join(
    [os.environ["PATH"], "/usr/sbin"]
    + [str(REPOSITORY_ROOT / "build" / name / "bin") for name in ("mediamtx", "geckodriver")]
)


def require_executable(name):
    """Return the path of the program `name`, or skip the test if it is not installed."""
    return shutil.which(name, path=_EXECUTABLE_SEARCH_PATH) or pytest.skip(
        f"needs {name}, which .ci/run installs"
    )


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=40):
    """Poll `condition` for up to `timeout` seconds, and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition not met within {timeout} s"
        time.sleep(0.02)
    return value


class ServerProcess:
    """A context manager for a server that can be killed, suspended and restarted on its port."""

    def __init__(self, command, port):
        self._command, self.port = command, port

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.kill()

    def start(self):
        output_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(
            self._command, cwd=REPOSITORY_ROOT, start_new_session=True, **output_options
        )
        wait_until(self._is_listening)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def suspend(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def _is_listening(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


def create_rtsp_server(directory, video_path):
    """Return a MediaMTX server that loops `video_path` on demand, configured in `directory`.

    It has the extra attributes `url` and `read_start_times()`, which returns the Unix time at
    which each repetition started.
    """
    port, log_path = find_free_port(), directory / "starts.txt"
    publisher = f"{sys.executable} -m tests.support.rtsp_publisher"
    publish_command = f"{publisher} {video_path} rtsp://127.0.0.1:{port}/cam {log_path}"
    paths = {"cam": {"runOnDemand": publish_command, "runOnDemandRestart": True}}
    server = create_mediamtx(directory, port, paths)
    server.url = f"rtsp://guard:{PASSWORD}@127.0.0.1:{port}/cam"
    server.read_start_times = lambda: [float(line) for line in log_path.read_text().split()]
    return server


def create_mediamtx(directory, port, paths):
    """Return an RTSP server of `paths`, to which anyone can publish. Readers log in as guard."""
    settings = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "guard", "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ],
        "paths": paths,
    }
    (directory / "mediamtx.yml").write_text(json.dumps(settings))
    return ServerProcess([require_executable("mediamtx"), directory / "mediamtx.yml"], port)


def create_mqtt_broker(directory):
    port = find_free_port()
    (directory / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    return ServerProcess(
        [require_executable("mosquitto"), "-c", directory / "mosquitto.conf"], port
    )


@contextmanager
def run_http_server(request_handler, ssl_context=None):
    """Yield the URL of a server that calls `request_handler` for each GET and POST request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                request_handler(self)

        do_POST = do_GET  # noqa: N815 (the base class dictates the name)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        (thread := threading.Thread(target=server.serve_forever, args=[0.02])).start()
        try:
            yield f"{'https' if ssl_context else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class WatchProcess:
    """A context manager that runs `fastad watch` with `arguments`.

    Attributes:
        process: The subprocess.
        alerts: Parsed lines of stdout, each with the Unix time of its arrival as "printed".
        stderr_lines: Lines of stderr.
    """

    command_name = "watch"

    def __init__(self, *arguments):
        command = [sys.executable, "-m", "fastad", self.command_name, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, **pipes)
        self.alerts = []
        self.stderr_lines = []
        self._threads = [
            threading.Thread(target=read_fn) for read_fn in (self._read_stdout, self._read_stderr)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.wait()
        self.process.__exit__(*exc_info)
        print(*self.stderr_lines, *self.alerts, sep="\n")

    def wait_for_stderr(self, text, occurrence=1):
        return wait_until(
            lambda: [line for line in self.stderr_lines if text in line][occurrence - 1 :]
        )[0]

    def wait_for_alert(self, index):
        return wait_until(lambda: self.alerts[index:])[0]

    def wait(self):
        status = self.process.wait(40)
        for thread in self._threads:
            thread.join()
        return status

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.wait()

    def _read_stdout(self):
        for line in self.process.stdout:
            self.alerts.append(json.loads(line) | {"printed": time.time()})

    def _read_stderr(self):
        for line in self.process.stderr:
            self.stderr_lines.append(line.rstrip())


def serve_mid_stream(path, skipped_packet_count):
    """Serve the MPEG-TS file `path` over HTTP, minus its first `skipped_packet_count` packets."""
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux()]
    data = path.read_bytes()

    def send_stream(request):
        request.send_response(200)
        request.end_headers()
        request.wfile.write(data[: offsets[0]] + data[offsets[skipped_packet_count] :])

    return run_http_server(send_stream)


@contextmanager
def serve_webhook(get_response=lambda message: 204):
    """`get_response` returns a status or raw bytes. Messages that got a 204 are `delivered`."""
    webhook = SimpleNamespace(
        delivered=[], request_times=[], paths=set(), get_response=get_response
    )

    def handle_request(request):
        message = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        webhook.request_times.append(time.monotonic())
        webhook.paths.add(request.path)
        if (response := webhook.get_response(message)) == 204:
            webhook.delivered.append(message)
        if isinstance(response, int):
            response = f"HTTP/1.1 {response} Status\r\n\r\n".encode()
        request.wfile.write(response)

    with run_http_server(handle_request) as webhook.url:
        yield webhook

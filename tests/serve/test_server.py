"""`Server` and `fastad serve`: startup errors, shutdown, connection limits and monitoring."""

import signal
import socket
import stat
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

import fastad
from fastad.serve import listener
from fastad.store.database import open_index
from tests.support.cli import run_cli
from tests.support.inbox_servers import ServeProcess, run_server, write_config
from tests.support.servers import PASSWORD, find_free_port, serve_webhook, wait_until


@pytest.fixture
def archive(tmp_path):
    with open_index(tmp_path / "archive", "create"):
        return tmp_path / "archive"


@pytest.fixture
def camera(sample_directory):
    path, model_path = sample_directory / "normal.mp4", sample_directory / "scene.model"
    return {"url": path, "model": model_path, "speed": 0.5}


def get_metric_values(client):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }


@pytest.mark.parametrize(
    ("arguments", "settings", "expected_text"),
    [
        (["mistyped"], None, "mistyped has no index"),
        (["fastad.toml"], {"lead": 1}, "for a config file, use --config"),
        (["--config", "missing.toml"], None, "missing.toml: No such file"),
        (["--host", "0.0.0.0"], None, "--host is reachable from other machines"),
        (["--host", ""], None, "--host takes a host name"),
        (["--port", "70000"], None, "--port must be from 0 to 65535"),
        ([], {"server": {"host": "::"}}, "fastad.toml:2: server.host: is reachable"),
        ([], {"server": {"allowed_hosts": ["nvr"]}}, ":2: server.allowed_hosts: is reachable"),
        ([], {"server": {"password": "short"}}, ":2: server.password: must have at least 8"),
        ([], {"public_url": "https://example.org"}, "fastad.toml:1: public_url: is reachable"),
        ([], {"index": "fastad.toml/index"}, "cannot create the directory"),
    ],
)
def test_mistake_is_reported_before_anything_starts(
    arguments, settings, expected_text, camera, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    if settings:
        write_config(tmp_path, {"gate": camera}, **settings)
    result = run_cli("serve", *arguments, *([] if "--port" in arguments else ["--port", 0]))
    assert result.exit_code != 0
    assert expected_text in result.stderr.splitlines()[-1]
    assert {path.name for path in tmp_path.iterdir()} <= {"fastad.toml"}


def test_config_without_cameras_or_index_is_an_error(tmp_path):
    result = run_cli("serve", "--config", write_config(tmp_path, {}), "--port", 0)
    assert "nothing to serve; add a [cameras.NAME] table" in result.stderr


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("fastad.serve.server.find_spec", lambda name: None)
    assert "pip install 'fastad[serve]'" in run_cli("serve").stderr


@pytest.mark.parametrize("variable", ["FASTAD_PASSWORD", "FASTAD_PASSWORD_FILE"])
def test_password_comes_from_environment(variable, archive, tmp_path, monkeypatch):
    (path := tmp_path / "password").write_text(f"{PASSWORD}\n")
    monkeypatch.setenv(variable, str(path) if variable.endswith("FILE") else PASSWORD)
    with run_server(archive) as server:
        assert server.client.get("/metrics").status_code == 401
        assert server.client.get("/metrics", auth=("", PASSWORD)).status_code == 200


def test_directory_is_private_and_has_one_server(camera, tmp_path):
    config_path = write_config(tmp_path, {"gate": camera})
    with run_server(config=config_path) as server:
        assert server.directory == tmp_path / "fastad.index"
        assert stat.S_IMODE(server.directory.stat().st_mode) == 0o700
        result = run_cli("serve", server.directory, "--port", urlsplit(server.url).port)
        assert "already in use; choose another port" in result.stderr
        result = run_cli("serve", "--config", config_path, "--port", 0)
        assert "another server is already watching" in result.stderr
    with run_server(config=config_path, port=urlsplit(server.url).port) as server:
        assert server.client.get("/healthz").status_code == 200


def test_failure_of_message_handler_ends_server_and_is_raised(camera, tmp_path):
    config_path = write_config(tmp_path, {"gate": camera})
    server = fastad.Server(config=config_path, port=0, on_message=lambda message: 1 / 0)
    with pytest.raises(ZeroDivisionError), server:
        server.wait()


def test_surplus_and_stalled_connections_are_closed(archive, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTION_COUNT", 2)
    with run_server(archive) as server, ExitStack() as stack:

        def connect():
            address = ("127.0.0.1", urlsplit(server.url).port)
            return stack.enter_context(socket.create_connection(address, timeout=15))

        first, second, surplus = connect(), connect(), connect()
        assert surplus.recv(1) == b""
        monkeypatch.setattr(listener, "REQUEST_TIMEOUT_SECONDS", 0.05)
        for connection, version, expected_status in (
            (first, "1.1", b"200"),
            (second, "1.0", b"403"),
        ):
            request = f"GET /healthz HTTP/{version}\r\nHost: localhost\r\n\r\nGET /unfinished"
            connection.sendall(request.encode())
            with connection.makefile("rb") as file:
                assert file.read().split()[1] == expected_status


def test_health_and_metrics_report_offline_camera(camera, tmp_path):
    name, url = 'Gate "{0}" \\ é', f"rtsp://guard:{PASSWORD}@127.0.0.1:{find_free_port()}/live"
    config_path = write_config(tmp_path, {name: camera, "yard": camera | {"url": url}})
    with run_server(config=config_path) as server:
        client, expected_cameras = server.client, {"watching": 1, "offline": 1}
        wait_until(lambda: client.get("/healthz").json()["cameras"] == expected_cameras)
        assert client.get("/healthz").raise_for_status().json() == {
            "status": "degraded",
            "problems": ["cameras_down"],
            "cameras": expected_cameras,
        }
        assert client.head("/healthz?strict=true").status_code == 503
        values = get_metric_values(client)
        assert values["fastad_problem", "cameras_down"] == 1
        assert values["fastad_camera_state", "yard", "offline"] == 1
        assert values["fastad_camera_frames_total", "yard"] == 0
        wait_until(lambda: get_metric_values(client)["fastad_camera_frames_total", name])
        assert PASSWORD not in client.get("/metrics").text


def test_health_reports_failing_receiver_until_it_recovers(camera, tmp_path):
    with serve_webhook(lambda message: 503) as webhook:
        settings = {"webhook": f"{webhook.url}/{PASSWORD}", "send_notices": True}
        with run_server(config=write_config(tmp_path, {"gate": camera}, **settings)) as server:

            def is_failing():
                return "receivers_failing" in server.client.get("/healthz").json()["problems"]

            wait_until(is_failing)
            values = get_metric_values(server.client)
            (key,) = [key for key in values if key[0] == "fastad_receiver_queued_messages"]
            assert values[key] > 0
            assert PASSWORD not in key[1]
            assert values["fastad_storage_max_bytes",] > 0
            webhook.get_response = lambda message: 204
            wait_until(lambda: not is_failing())


def test_health_is_degraded_by_full_disk_and_fails_without_index(archive, monkeypatch):
    with run_server(archive) as server:
        assert server.client.get("/healthz?strict=true").json()["status"] == "ok"
        monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(total=10**9, free=0))
        assert server.client.get("/healthz").raise_for_status().json()["problems"] == ["disk_full"]
        (archive / "index.sqlite").unlink()
        response = server.client.get("/healthz")
        assert (response.status_code, response.json()["status"]) == (503, "failed")


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_demo_raises_event_and_leaves_nothing_after_signal(signal_number, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("TMPDIR", "HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    with ServeProcess() as process:
        assert process.wait_for_alert(0)["state"] == "open"
        assert list(tmp_path.iterdir())
        assert process.stop(signal_number) == 0
        assert [alert["state"] for alert in process.alerts[:2]] == ["open", "closed"]
        assert all(line.startswith("note: ") for line in process.stderr_lines)
    assert list(tmp_path.iterdir()) == []

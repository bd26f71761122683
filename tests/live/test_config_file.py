"""Tests of the config file: its schema, its secrets, its errors, and the saving of regions."""

import json
import re
import tomllib
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.cli import cli
from fastad.live import config_file
from fastad.live.config_file import read_config, save_regions
from fastad.utils.secret_references import expand_references
from fastad.utils.toml_lines import find_key_line
from tests.support.cli import run_cli
from tests.support.media import DOC_PAGES, REPOSITORY_ROOT

GATE = '[cameras.gate]\nurl = "rtsp://guard:hunter2@127.0.0.1/stream"\n'


@pytest.fixture
def write_config(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "fastad.toml").write_bytes(text.encode(encoding))
        return path

    return write


def test_camera_values_replace_defaults_and_overrides_replace_both(write_config, tmp_path):
    path = write_config(
        f'index = "events"\nfalse_alarms = 2\ntimeout = 5\nwebhook = "http://127.0.0.1/a"\n{GATE}'
        '[cameras."Back: door"]\nurl = "rtsp://127.0.0.1/b"\nfalse_alarms = 6\ntimeout = 7\n'
        "webhook = []\nignore = [[0, 0, 9, 9], [[0, 0], [9, 0], [9, 9]], '1,2,3,4']"
    )
    config = read_config(path, {"timeout": 3})
    assert config.watch.index == str(tmp_path / "events")
    assert [
        (c.address.name, c.fit_config.false_alarms, c.config.timeout, bool(c.config.webhook))
        for c in config.cameras
    ] == [("gate", 2, 3, True), ("Back: door", 6, 3, False)]
    assert [len(camera.fit_config.ignore) for camera in config.cameras] == [0, 3]


def test_every_key_is_a_documented_option_of_watch():
    keys = {*config_file._WATCH_TYPES, *config_file._SETTING_TYPES}
    options = {parameter.name for parameter in cli.commands["watch"].params}
    assert keys == options - {"urls", "names", "model_paths", "config_path", "as_json"}
    page = (REPOSITORY_ROOT / "docs/config.md").read_text()
    documented_keys = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| [^|]+", page))))
    assert documented_keys == {*keys, *config_file._SERVER_TYPES, "url", "model"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GATE + "false-alarms = 1", ":3: cameras.gate.false-alarms: unknown key; did you mean fa"),
        (GATE + "\n# note\nfalse_alarms = 'two'", ":5: cameras.gate.false_alarms: expected float"),
        (GATE + "timeout = 0", ":3: cameras.gate.timeout: must be finite and at least 1"),
        ("grid = 9\n" + GATE, ":1: grid: must be an integer from 1 to 4"),
        ("grid = 2\n" + GATE + "method = 'paper'", ":1: grid: must be 1 for method 'paper'"),
        (GATE + "index = 'a'", ":3: cameras.gate.index: applies to all cameras"),
        ("lead = 'soon'", ":1: lead: must be seconds, MM:SS or HH:MM:SS"),
        ("port = 1", ":1: port: belongs in the [server] table"),
        ("[server]\nport = 70000", ":2: server.port: must be from 0 to 65535"),
        ("[server]\npassword = 1234", ":2: server.password: expected str, got int"),
        ("[server]\npassword = hunter2", ":2: password: invalid TOML"),
        ("[cameras]\nurl = 'rtsp://a/b'", ":2: cameras.url: belongs in a [cameras.NAME] table"),
        ("[[cameras]]\nurl = 'rtsp://a/b'", ":1: cameras: expected a table"),
        ("\n[cameras.gate]", ":2: cameras.gate: url is required"),
        (GATE + GATE, ":3: invalid TOML: Cannot declare"),
        (GATE.replace("rtsp", "ftp"), ":2: cameras.gate.url: ftp://***@127.0.0.1/stream: the URL"),
        (GATE.replace("rtsp://", ""), ":2: cameras.gate.url: no such file, and not a URL"),
        (GATE + "ignore = [\n[1, 2, 3],\n]", ":3: cameras.gate.ignore: [1.0, 2.0, 3.0]: expected"),
        (GATE + "model = 'missing.model'", ":3: cameras.gate.model: "),
        (GATE + "ranker = 'missing'", ":3: cameras.gate.ranker: must be a directory"),
        (GATE + "alert_on = ['a', 1]", ":3: cameras.gate.alert_on: expected str, got int at [1]"),
        (GATE + "webhook = '${FASTAD_UNSET}'", ":3: cameras.gate.webhook: the environment variab"),
        (GATE + "webhook = '${file:missing}'", ":3: cameras.gate.webhook: cannot read"),
        ("clips = 'rtsp://a:hunter2@b/c'", ":1: clips: rtsp://***@b"),
    ],
)
def test_mistake_is_reported_with_its_line_and_key_and_no_secret(write_config, text, expected):
    with pytest.raises(fastad.ConfigFileError) as error:
        read_config(path := write_config(text))
    assert str(error.value).startswith(f"{path}{expected}")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    "page",
    [page for page in DOC_PAGES if "```toml" in page.read_text("utf-8")],
    ids=lambda p: p.name,
)
def test_examples_in_the_docs_are_valid(page, write_config, tmp_path, monkeypatch):
    text = "".join(re.findall(r"```toml\n(.*?)```", page.read_text("utf-8"), re.S))
    for name in ["FASTAD_PASSWORD", *re.findall(r"\$\{(\w+)", text)]:
        value = {"PHONE_URL": "ntfy://127.0.0.1/topic"}.get(name, "http://127.0.0.1/hook")
        monkeypatch.setenv(name, value)
    (tmp_path / "password.txt").write_text("12345678")
    assert len(read_config(write_config(text)).cameras) == text.count("[cameras.")


def test_file_saved_on_windows_reads_like_a_clean_one(write_config):
    (camera,) = read_config(write_config(GATE.replace("\n", "\r\n"), "utf-8-sig")).cameras
    assert camera.address.name == "gate"
    with pytest.raises(fastad.ConfigFileError, match="not UTF-8"):
        read_config(write_config(GATE, "utf-16"))


@given(
    st.lists(st.sampled_from(["1", "[\n1,\n2]", '"""\nk0 = 1\n"""', "{a = 1}"]), min_size=1),
    st.sampled_from(["\n", "\r\n", "\n\n# k1 = 2\n"]),
    st.data(),
)
def test_find_key_line_returns_the_first_line_of_the_statement(values, separator, data):
    statements = ["[t]", *(f"k{index} = {value}" for index, value in enumerate(values))]
    index = data.draw(st.integers(0, len(values) - 1))
    expected = (separator.join(statements[: index + 1]) + separator).count("\n") + 1
    assert find_key_line(separator.join(statements), ["t", f"k{index}"]) == expected


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_any_password_survives_expansion_in_a_url(password):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SECRET", password)
        url = urlsplit(expand_references("rtsp://guard:${SECRET}@camera/stream", Path()))
        assert expand_references("${SECRET}", Path()) == password
    assert (url.hostname, unquote(url.password)) == ("camera", password)


def test_secret_file_is_found_through_a_variable(tmp_path, monkeypatch):
    (tmp_path / "gate").write_text("a/b\n")
    monkeypatch.setenv("SECRETS", str(tmp_path))
    text = "rtsp://u:${file:$SECRETS/gate}@camera/${file:gate}/$${x}"
    assert expand_references(text, tmp_path) == "rtsp://u:a%2Fb@camera/a/b/${x}"


@pytest.mark.parametrize(
    "camera_text",
    [
        '[cameras.gate]\nurl = "${URL}"  # kept\nignore = ["1,2,3,4"]\n',
        '[cameras]\ngate = {url = "${URL}"}  # kept\n',
        '[cameras]\ngate.url = "${URL}"  # kept\n',
    ],
)
def test_saving_regions_changes_nothing_else(write_config, camera_text):
    text = f'watch = ["0,0,9,9"]\n{camera_text}\n[cameras.yard]\nurl = "b"\n'
    save_regions(path := write_config(text), "gate", [], [[[0, 0], [9, 0], [9, 9]]])
    expected = tomllib.loads(text)
    expected["cameras"]["gate"] |= {"watch": [], "ignore": [[[0, 0], [9, 0], [9, 9]]]}
    assert tomllib.loads(path.read_text()) == expected
    assert "# kept" in path.read_text()


def test_watch_reads_each_camera_from_the_config(write_config, sample_directory):
    files = "\n".join(
        f"{key} = {json.dumps(str(sample_directory / name))}"
        for key, name in [("url", "incident.mp4"), ("model", "scene.model")]
    )
    path = write_config(
        f"state = 'state'\n[cameras.all]\n{files}\n"
        f"[cameras.walkway]\n{files}\nwatch = [0, 130, 320, 110]"
    )
    result = run_cli("watch", "--config", path, "--speed", "inf")
    assert {json.loads(line)["source"] for line in result.stdout.splitlines()} == {"all"}
    assert "omit URL" in run_cli("watch", "--config", path, "rtsp://127.0.0.1/a").stderr

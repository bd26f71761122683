"""Tests that no secret in an address is shown or stored, even if the address is mistyped."""

import math
import shutil
import string
from urllib.parse import quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fastad
from fastad.live.addresses import CameraAddress
from fastad.live.camera_names import parse_addresses
from fastad.utils.redaction import is_address, is_valid_url, redact_address, redact_message
from fastad.video.media_stream import open_media
from tests.compatibility import STORED_DIRECTORY
from tests.support.cli import run_cli
from tests.support.live_sources import collect_messages, get_message_kind, send_response
from tests.support.servers import run_http_server

# Only secrets contain this letter. No test connects to a generated address.
MARKER = "Q"
TEMPLATES = [
    "rtsp://admin:{}@127.0.0.1:554/live",
    "rtsps://guard:{}@localhost/cam?channel=1",
    "http://guard:{}@127.0.0.1",
    "rtsp://guard:{}@camera.invalid/stream1",
    "rtsps://127.0.0.1:7441/{}",
    "https://camera.invalid/live/{}/index.m3u8",
    "http://127.0.0.1/video.cgi?user=me&pwd={}&channel=1",
    "rtsp://127.0.0.1:554/user=me_password={}_channel=1_stream=0.sdp",
    "rtsp://localhost/live;token={}",
]
SCHEME_TYPOS = [
    *("", "//", "://", "{}", "{}:", "{}:/", "{}//", "{}/", "{};//", "{}:///", "{}::/", "{}:\\\\"),
    *("{} ://", "{}:// ", " {}://", "'{}://", "{0}://{0}://", "rstp://", "x{}://", "url={}://"),
]
secrets = st.text(string.punctuation + " é1" + 10 * MARKER, max_size=8).map(
    lambda text: f"{MARKER}{text}{MARKER}"
)


@st.composite
def mistyped_addresses(draw):
    """Draw an address with a mistyped scheme, or one character dropped, doubled or replaced."""
    template = draw(st.sampled_from(TEMPLATES))
    scheme, _, remainder = template.partition("://")
    if draw(st.booleans()):
        template = draw(st.sampled_from(SCHEME_TYPOS)).format(scheme) + remainder
    else:
        # Without the slash before it, a token is part of the host name.
        protected_indexes = {template.index("{") - template.count("/{") + step for step in range(3)}
        index = draw(st.sampled_from(sorted({*range(len(template))} - protected_indexes)))
        replacement = draw(st.sampled_from(["", 2 * template[index], *" :;/@.2"]))
        template = template[:index] + replacement + template[index + 1 :]
    return template.format(draw(secrets))


@settings(max_examples=1000)
@given(mistyped_addresses())
@example("rtsp://127.0.0.1@admin:QQ/live")
@example("rtsp://admin@QQ:127.0.0.1/live")
@example("rtsp://guard:QQ")
@example("rtsp://guard:Q@Q")
@example("rtsp://127.0.0.1/guard:QQ@/live")
def test_mistyped_address_is_redacted(address):
    assert MARKER not in redact_address(address)
    for message in (f"{address}: no such file", f"{address!r} is not a number."):
        assert MARKER not in redact_message(message, ["detect", f"--lead={address}"])


@pytest.mark.parametrize("secret", ["QQ", "Q@Q", "Q/Q?Q=Q", "Q&Q", quote("Q&Q"), "QQ==", "Q Q"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_well_formed_address_is_redacted(template, secret):
    assert MARKER not in redact_address(template.format(secret))


@pytest.mark.parametrize("token", ["hunter2", "abcdefgh", "123456", "12-34-56-78", "password"])
def test_token_that_looks_like_a_word_is_redacted(token):
    assert redact_address(f"rtsp://localhost/live/{token}") == "rtsp://localhost/live/***"


@pytest.mark.parametrize(
    "path",
    [
        "cam/realmonitor?channel=3&subtype=0",
        "Streaming/Channels/101",
        "axis-cgi/mjpg/video.cgi?resolution=640x480",
        "h264Preview_01_main",
        "front_door",
    ],
)
def test_common_stream_paths_are_shown(path):
    (address,) = parse_addresses([f"rtsp://me:pw@127.0.0.1:554/{path}"], [], False)
    assert address.name == f"rtsp://***@127.0.0.1:554/{path}"


@pytest.mark.parametrize(
    "text", ["missing/a.mp4", "cam@home.mp4", "08:30:00", "%H:%M", "1,2,3,4", "out", "a=1.mp4"]
)
def test_other_values_are_unchanged(text):
    assert (redact_address(text), is_address(text)) == (text, False)


def test_punctuation_after_an_address_is_kept():
    message = "tcp://127.0.0.1:8786: no answer; try 'rtsp://me:{}@localhost/live'."
    assert redact_message(message.format("QQ")) == message.replace("me:{}", "***")


def test_scheme_word_before_semicolon_is_not_address():
    assert redact_message(message := "a.csv is a verdict file; name another output.") == message


def test_path_in_existing_directory_is_not_address(tmp_path):
    assert redact_address(path := f"{tmp_path}/08:30@gate/clips") == path


@pytest.mark.parametrize(
    "url", ["rtsp://admin:pw", "rtsp://me:p@ss/word@127.0.0.1/live", "rtsp://me:pw127.0.0.1:554/a"]
)
def test_is_valid_url_rejects_password_fragment_as_host(url):
    assert not is_valid_url(url)


@given(mistyped_addresses())
def test_commands_show_and_store_no_secret(sample_directory, tmp_path_factory, address):
    directory, video = tmp_path_factory.mktemp("mistyped"), sample_directory / "incident.mp4"
    model = ["--model", sample_directory / "scene.model"]
    commands = [["detect", address, "--json", *model], ["fit", address, "-o", "a.model"], [address]]
    commands += [["detect", video, option, address] for option in ("--model", "--end", "--jobs")]
    if is_address(address):  # otherwise it is also a valid relative path
        commands += [["watch", video, option, address] for option in ("--clips", "--state")]
        commands += [["fit", video, "-o", address], ["detect", video, f"--scores={address}"]]
    if not is_valid_url(address):
        commands += [["watch", address, *model]]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for command in commands:
            result = run_cli(*command)
            assert result.exit_code in (1, 2)
            assert isinstance(result.exception, SystemExit)
            assert MARKER not in result.output, command
    assert not any(directory.iterdir())


def test_password_that_is_split_at_spaces_is_redacted():
    urls = ["rtsp://me:Q1", "Q2", "Q3@127.0.0.1/live"]
    assert MARKER not in repr(parse_addresses(urls, [], False))


def test_payloads_and_file_names_hold_no_secret(sample_directory, model, tmp_path):
    video, payloads = (sample_directory / "incident.mp4").read_bytes(), []

    def handle_request(request):
        if request.command == "POST":
            payloads.append(request.rfile.read(int(request.headers["Content-Length"])).decode())
        send_response(request, video if request.command == "GET" else b"")

    with run_http_server(handle_request) as url:
        urls = [f"{url}/QQQ1/a.mp4", f"{url}/QQQ2/a.mp4", "admin:QQQ@127.0.0.1/live"]
        options = {"clips": tmp_path, "state": tmp_path, "webhook": url, "speed": math.inf}
        messages = list(fastad.Watch(urls, model, **options))
    assert len({message.source for message in messages}) == 3
    assert len({message.id for message in messages if get_message_kind(message) == "closed"}) == 2
    assert any('"error"' in payload for payload in payloads)
    assert "QQQ" not in f"{payloads}{messages}{list(tmp_path.rglob('*'))}"


@pytest.mark.parametrize("option", ["clips", "state", "lead"])
def test_watch_rejects_address_as_option(option):
    with pytest.raises(ValueError, match=r"^\*\*\*@127.0.0.1/live is a network address"):
        fastad.Watch("a.mp4", **{option: "admin:QQ@127.0.0.1/live"})


def test_name_depends_on_the_stream_but_not_on_order_or_password():
    def get_names(*urls):
        return [address.name for address in parse_addresses(urls, [], False)]

    first, second = "rtsp://me:{}@localhost/Q1?token={}", "rtsp://me:{}@localhost/Q2?token={}"
    names = get_names(first.format("a", "b"), second.format("a", "b"))
    assert names[0] != names[1]
    assert names[::-1] == get_names(second.format("c", "d"), first.format("c", "d"))


@pytest.mark.parametrize(
    ("path", "names", "directory_name"),
    [
        ("cam?channel=1&token=QQQ", [], "127.0.0.1_1_cam_channel_1_token_-435d4cae"),
        ("live/QQQ", [], "127.0.0.1_1_live_QQQ-e27483ec"),
        ("live/QQQ", ["gate"], "gate-7e34b1c6"),
        ("cam?id=2", [], "127.0.0.1_1_cam_id_-9f617f9f"),
    ],
)
def test_state_of_release_0_2_0_is_found(
    sample_directory, tmp_path, monkeypatch, path, names, directory_name
):
    """Release 0.2.0 generated `directory_name`."""
    (tmp_path / directory_name).mkdir()
    shutil.copy(sample_directory / "scene.model", tmp_path / directory_name / "camera.model")

    def open_local_file(address, *arguments):
        return open_media(str(sample_directory / "normal.mp4"))

    monkeypatch.setattr(CameraAddress, "open", open_local_file)
    monkeypatch.setattr(CameraAddress, "count_tracks", lambda *arguments: 1)
    for _ in range(2):
        watch = fastad.Watch(f"rtsp://me:pw@127.0.0.1:1/{path}", names=names, state=tmp_path)
        notice = collect_messages(watch, lambda message: True)[0]
        assert "with the model saved in" in notice.text
    (directory,) = tmp_path.iterdir()
    assert "QQQ" not in directory.name + notice.text


@pytest.mark.parametrize(
    "call",
    [
        lambda url, model: fastad.detect([url, url], model),
        lambda url, model: fastad.report(url, "unwritten.html"),
        lambda url, model: fastad.correct(model, url),
        lambda url, model: fastad.evaluate(STORED_DIRECTORY / "0.3.0" / "incident.mp4", model, url),
    ],
    ids=["inputs", "results", "verdicts", "labels"],
)
def test_address_given_as_a_path_is_redacted_in_the_exception(call):
    model = fastad.load(STORED_DIRECTORY / "0.3.0" / "cues.model")
    with pytest.raises(fastad.FastadError, match=r"\*\*\*") as error_info:
        call(f"https://admin:{MARKER}@127.0.0.1:1/a.csv?token={MARKER}", model)
    assert MARKER not in str(error_info.value)

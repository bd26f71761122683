"""Redaction of the camera URLs from which state directory keys are derived."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.utils.text import redact_url_for_state_key


@given(
    st.lists(st.sampled_from([*"@:/?#&=; %", "Q", "Q"]), max_size=8).map("".join),
    st.sampled_from(["rtsp://me:{}@cam/a", "rtsp://me:{}@cam:554/a?channel=1"]),
)
def test_state_key_redacts_any_password(password, url):
    assert "Q" not in redact_url_for_state_key(url.format(f"Q{password}Q"))


@pytest.mark.parametrize("secret", ["QQ", "Q@Q", "Q/Q?Q=Q", quote("Q&Q")])
@pytest.mark.parametrize(
    "url",
    [
        "http://cam/video.cgi?user=me&pwd={}&channel=1",
        "http://cam/live?p={}",
        "rtsp://cam:554/user=me&password={}&channel=1&stream=0.sdp",
        "rtsp://cam/user=me_password={}_channel=1_stream=0.sdp",
        "rtsp://cam/live;token={}",
    ],
)
def test_state_key_redacts_secrets_in_path_and_query(url, secret):
    assert "Q" not in redact_url_for_state_key(url.format(secret))


def test_state_key_keeps_host_path_and_channel():
    url = "rtsp://me:pw@10.0.0.2:554/cam/realmonitor?channel=3&subtype=0"
    assert redact_url_for_state_key(url) == url.replace("me:pw", "***")

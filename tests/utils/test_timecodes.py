"""Tests of the parsing and formatting of timecodes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.utils.timecodes import format_timecode, parse_timecode


@given(st.integers(0, 4_000_000))
def test_timecode_round_trips(tenths):
    assert parse_timecode(format_timecode(tenths / 10)) == pytest.approx(tenths / 10)


def test_parse_timecode_accepts_equivalent_formats():
    assert {
        parse_timecode(time)
        for time in (5400, "5400", "5.4E+03", "90:00", "1:30:00", " 01:30:00,0")
    } == {5400}


@pytest.mark.parametrize(
    "text", ["", "-1", "nan", "1:60", "1:60:00", "1:2:3:4", "1.5:00", "1,260", "9" * 30]
)
def test_parse_timecode_rejects_invalid_text(text):
    with pytest.raises(ValueError, match="is not a time"):
        parse_timecode(text)


@given(st.floats(0, 400_000) | st.integers(1, 6000).map(lambda minutes: 60 * minutes - 0.004))
def test_format_timecode_carries_rounded_seconds(seconds):
    hours, minutes, remaining_seconds = map(float, format_timecode(seconds).split(":"))
    assert max(minutes, remaining_seconds) < 60
    assert 3600 * hours + 60 * minutes + remaining_seconds == pytest.approx(seconds, abs=0.0501)

"""The byte-level routines of the stream module, against Python and NumPy references."""

import pickle
import re
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.video.nal_units import split_length_prefixed
from fastad_ext._stream import FrameResampler, PacketDecoder, parse_nal_headers

NAL_UNITS = st.lists(st.lists(st.sampled_from([0, 1, 0x41, 0x67]), max_size=6).map(bytes))


@given(NAL_UNITS, st.sampled_from([None, b"\0\0\1", b"\0\0\0\1", b""]), st.integers(0, 2))
def test_parse_nal_headers_matches_reference(nal_units, start_code, missing_byte_count):
    data = b"".join(
        (len(unit).to_bytes(4) if start_code is None else start_code) + unit for unit in nal_units
    )
    data = data[: len(data) - missing_byte_count]
    units, is_complete = split_length_prefixed(data)
    if is_complete and all(units):
        expected = bytes(unit[0] for unit in units)
    elif data.startswith((b"\0\0\1", b"\0\0\0\1")):
        expected = b"".join(re.findall(b"\0\0\1(.)", data, re.DOTALL))
    else:
        expected = b""
    assert parse_nal_headers(data) == expected


@given(st.integers(0, 600), st.integers(250, 260), st.sampled_from([b"", b"\1\2", b"\2"]))
def test_zero_run_is_corrupt_unless_short_or_padding(offset, zero_count, suffix):
    context = SimpleNamespace(
        name="h264", codec=av.Codec("h264"), flags=0, decode=lambda packet: []
    )
    container = SimpleNamespace(format=SimpleNamespace(name="mp4"))
    media = SimpleNamespace(has_timestamps=True, is_timed_by_dts=False, container=container)
    packet = av.Packet(b"\7" * offset + bytes(zero_count) + suffix)
    outputs = list(PacketDecoder(media, context, None).decode([(packet, None)]))
    assert outputs == [None] * (zero_count >= 256 and suffix == b"\2")


@given(st.integers(1, 100), st.floats(0.05, 0.97))
def test_resampler_blends_in_fixed_point_and_survives_pickling(size, weight):
    before, after = np.random.default_rng(size).integers(0, 256, (2, size), np.uint8)
    resampler, times = FrameResampler(1.0), (1 - weight / 2, 1.5 - weight / 2)
    resampler.push(times[0], before)
    ((time, blended),) = pickle.loads(pickle.dumps(resampler)).push(times[1], after)
    fixed_weight = round(256 * ((1 - times[0]) / (times[1] - times[0])))
    weighted_sum = before.astype(int) * (256 - fixed_weight) + after.astype(int) * fixed_weight
    assert (time, blended.tolist()) == (1, ((weighted_sum + 128) >> 8).tolist())


@pytest.mark.parametrize("pyramid", [np.zeros(5, np.uint8), np.zeros(4, np.uint16)])
def test_resampler_rejects_pyramids_of_different_sizes(pyramid):
    resampler = FrameResampler(1.0)
    resampler.push(0.75, np.zeros(4, np.uint8))
    with pytest.raises(ValueError, match="both pyramids must have"):
        resampler.push(1.25, pyramid)

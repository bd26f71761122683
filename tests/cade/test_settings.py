"""Validation of `Settings`."""

import re

import numpy as np
import pytest

from cade import Settings


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"base": "clip"}, "base must be one of none, sultani, mist, rtfm, urdmu, got 'clip'"),
        ({"batch": 1025}, "batch must be from 0 to 1024, got 1025"),
        ({"holdout": 1}, "holdout must be from 0 to 0.9, got 1"),
        ({"epochs": 1.5}, "epochs must be int from 0 to 100000, got 1.5"),
        ({"seed": True}, "seed must be int from 0 to 4294967295, got True"),
        ({"balance": 1}, "balance must be bool, got 1"),
        ({"order": None}, "order must be str, got None"),
    ],
)
def test_settings_error_names_invalid_value(values, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        Settings(**values)


def test_settings_convert_numpy_scalars_to_builtin_types():
    stored = Settings(replay=np.float64(0.5), order=np.str_("name")).to_stored()
    assert (type(stored["replay"]), type(stored["order"])) == (float, str)
    assert Settings.from_stored(stored) == Settings(replay=0.5, order="name")

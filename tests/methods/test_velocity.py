"""The velocity model of footage that may contain anomalies."""

import numpy as np
import pytest

from fastad.methods.cues.velocity import DIRECTION_BIN_COUNT, VelocityModel


@pytest.mark.parametrize(("view_std", "expected_std"), [(0.2, 0.1), (0.25, 0.1), (0.65, 0.6)])
def test_rarely_crossed_cell_gets_the_spread_between_objects(view_std, expected_std):
    std = np.full((3, 4, DIRECTION_BIN_COUNT), view_std, np.float32)
    frequency = np.ones((3, 4, 8, 8), np.float32)
    std[0, 0], frequency[0, 0] = 0.1, 0.01
    model = VelocityModel.intersect([VelocityModel(np.zeros_like(std), std, frequency)] * 3)
    assert model.log_speed_std[0, 0] == pytest.approx(expected_std)
    assert model.log_speed_std[1:] == pytest.approx(view_std)

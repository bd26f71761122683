"""The change logger, on the raw observations of a generated scene."""

import pickle
from functools import cache
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from fastad.core.change_log import SceneChange
from fastad.methods.objects.stationary.change_logger import ChangeLogger
from tests.support.change_scenes import draw_left_and_taken, fit_change_model, scan_raw_frames
from tests.support.synthetic_scene import FPS, render_scene

SECONDS = 60


@cache
def get_raw_frames():
    return scan_raw_frames(draw_left_and_taken(render_scene(SECONDS)), fit_change_model())


def log_blocks(cuts):
    """Return the records of the scene in blocks, with the logger pickled at each of `cuts`."""
    model, records = fit_change_model(), []
    logger = ChangeLogger(model.roi, model.interval)
    for start, stop in pairwise([0, *sorted(cuts), SECONDS * FPS]):
        logger = pickle.loads(pickle.dumps(logger))
        logger.push(get_raw_frames()[start:stop])
        log = logger.pop_log()
        records += log.records
    return records + log.provisional_records


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, SECONDS * FPS), min_size=1, max_size=6))
def test_records_do_not_depend_on_the_blocks(cuts):
    expected = log_blocks([])
    assert sum(isinstance(record, SceneChange) for record in expected) == 2
    assert log_blocks(cuts) == expected

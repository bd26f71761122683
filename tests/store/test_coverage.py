"""The merged ranges that an index has scanned."""

import sqlite3
from contextlib import closing
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from fastad.store.coverage import add_coverage, remove_coverage
from fastad.store.schema import MIGRATIONS
from fastad.utils.timecodes import TimeRange

STEP_SECONDS = 10  # more than a gap that is merged


@given(
    st.lists(
        st.tuples(st.booleans(), st.integers(1, 2), st.integers(0, 20), st.integers(1, 8)),
        max_size=20,
    )
)
def test_coverage_equals_a_set_of_steps(operations):
    expected_steps = {1: set(), 2: set()}
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript("".join(MIGRATIONS))
        for is_added, camera_id, start, length in operations:
            time_range = TimeRange(STEP_SECONDS * start, STEP_SECONDS * (start + length))
            (add_coverage if is_added else remove_coverage)(connection, camera_id, 1, time_range)
            update_steps = set.update if is_added else set.difference_update
            update_steps(expected_steps[camera_id], range(start, start + length))
        for camera_id, steps in expected_steps.items():
            ranges = connection.execute(
                "SELECT start_time / ?1, end_time / ?1 FROM coverage "
                "WHERE camera_id = ?2 ORDER BY 1",
                (STEP_SECONDS, camera_id),
            ).fetchall()
            assert {step for start, end in ranges for step in range(int(start), int(end))} == steps
            assert all(first[1] < second[0] for first, second in pairwise(ranges))

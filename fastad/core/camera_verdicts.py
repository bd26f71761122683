"""The rule by which one camera's verdicts silence its events."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastad.core.event_signatures import SIGNATURE_DTYPE, MarkedEvents


class SignedVerdict(NamedTuple):
    """A row of `event_verdicts`, with the bytes of its event's signature."""

    id: int
    event_id: str
    is_normal: bool
    signature: bytes


class CameraVerdicts:
    """The `verdicts` of one camera, oldest first.

    Attributes:
        event_ids: The events that they were given on.
        normal_count: How many are Normal.
    """

    def __init__(self, verdicts: Sequence[SignedVerdict] = ()) -> None:
        signatures = decode_signatures([verdict.signature for verdict in verdicts])
        is_normal = np.array([verdict.is_normal for verdict in verdicts], bool)
        normal_ids = [verdict.id for verdict in verdicts if verdict.is_normal]
        self.event_ids = frozenset(verdict.event_id for verdict in verdicts)
        self.normal_count = len(normal_ids)
        self._verdict_ids = np.array([*normal_ids, 0])  # the index -1 gives 0
        self._normal_events = MarkedEvents(signatures[is_normal])
        self._incidents = MarkedEvents(signatures[~is_normal])
        self._covered_incidents = MarkedEvents(self.list_covered_incidents(self._normal_events))

    def list_covered_incidents(self, marked_events: MarkedEvents) -> np.ndarray:
        """Return the signatures of the incidents that repeat one of `marked_events`."""
        signatures = self._incidents.signatures
        return signatures[marked_events.find_repeats(signatures) >= 0]

    def find_silencing_verdicts(self, signatures: np.ndarray) -> np.ndarray:
        """Return the ID of the oldest Normal verdict that silences each of `signatures`, or 0.

        An incident overrules it for the events that are like that incident as a whole. If a Normal
        verdict would have silenced the incident, that applies to each part of it too. Otherwise,
        a part is no evidence: one event can show a waving flag, and then an intruder.
        """
        verdict_ids = self._verdict_ids[self._normal_events.find_repeats(signatures)]
        for incidents, is_mutual in ((self._covered_incidents, False), (self._incidents, True)):
            indexes = np.flatnonzero(verdict_ids)
            is_overruled = incidents.find_repeats(signatures[indexes], is_mutual=is_mutual) >= 0
            verdict_ids[indexes[is_overruled]] = 0
        return verdict_ids


def decode_signatures(blobs: Sequence[bytes]) -> np.ndarray:
    """Return the stored signatures `blobs` as one array of `SIGNATURE_DTYPE`."""
    return np.frombuffer(b"".join(blobs), SIGNATURE_DTYPE)

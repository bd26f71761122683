"""Zero-shot matching of tracks with a user's description, against generic alternatives."""

import re

import numpy as np

from fastad.extension.recognition import NormalTracks, Reason, SampleBatch, TrackEncoder

_TEMPLATE = "a photo of {}."
# What a camera's tracks usually show, by the words that also apply to it, in the singular.
_ALTERNATIVES = {
    "person people someone somebody anyone human pedestrian man men woman women": (
        "a person",
        "a person walking",
        "a person standing",
        "a person sitting on a chair",
        "a person sitting on the floor",
        "a person bending over",
        "a person crouching",
        "a person on a bed",
        "a group of people",
        "a person's legs",
    ),
    "vehicle": ("a car", "a van", "a bus"),
    "vehicle lorry": ("a truck",),
    "vehicle motorbike motorcyclist": ("a motorcycle",),
    "vehicle bike cyclist": ("a bicycle",),
    "animal": ("a dog", "a cat", "a bird"),
    "": (
        "a close-up of clothing",
        "an empty room",
        "an empty road",
        "furniture",
        "a wall",
        "the floor",
        "leaves and branches",
        "grass",
        "a shadow",
        "a blurry image",
        "a building",
        "a sidewalk",
        "text",
        "a dark image",
    ),
}
_PERSON = r"(persons?|people|someone|somebody|anyone|human|pedestrian|(wo)?m[ae]n|child|worker)"
# A verb that a noun follows, as in "a person by a fallen tree", is not about the person.
_FALL_PATTERN = re.compile(
    rf"^(an? )?fall(s|ing)?$|\b(fallen|falling|collapsed) {_PERSON}\b"
    rf"|\b{_PERSON}\b.*\b(fall(s|ing|en)?|fell|collaps\w+)"
    r"($|,| (down|over|on|onto|to|off|from|out|in|into|at|near|or|and)\b)"
)
_FALL_PARAPHRASE = "a person lying on the floor"
_DETERMINERS = frozenset({"a", "an", "any", "the"})
_MIN_SYNONYM_SIMILARITY = 0.965
# The following are in units of log odds.
_PRIOR_LOG_ODDS = 0.4
_MIN_SHIFT, _MAX_SHIFT = -1.0, 0.5  # by calibration
_SCORE_SATURATION_LOG_ODDS = 5.0
# The fraction of the mean normal embedding that is subtracted, and the tracks that give half of it.
_MAX_CALIBRATION_WEIGHT, _HALF_WEIGHT_TRACK_COUNT = 0.5, 3
_MAX_CALIBRATION_CROP_COUNT = 512
_MIN_MATCH_FACTOR, _MAX_MATCH_FACTOR = 1.1, 3.0  # of the threshold


class DescriptionScorer:
    """A stateless `TrackScorer` of whether a track's latest crop fits `text`.

    A crop fits if `text`, with the alternatives that are instances of it, is more probable than all
    other alternatives together. Any other crop scores 0.

    Attributes:
        reason: Quotes `text`.
    """

    def __init__(self, encoder: TrackEncoder, text: str) -> None:
        escaped_text = text.replace("{", "{{").replace("}", "}}")
        self.reason = Reason("description", f'fits "{escaped_text}"')
        subjects = list_wordings(text)
        self._wording_count, is_instance = len(subjects), list[bool]()
        for general_words, alternatives in _ALTERNATIVES.items():
            subjects += alternatives
            is_instance += [_is_instance(f"{name} {general_words}", text) for name in alternatives]
        embeddings = encoder.embed_texts([_TEMPLATE.format(subject) for subject in subjects])
        similarities = embeddings[self._wording_count :] @ embeddings[0]
        self._is_match = np.array(is_instance) | (similarities > _MIN_SYNONYM_SIMILARITY)
        self._is_match[similarities.argmin()] = False  # the odds need one alternative
        self._weights = encoder.logit_scale * embeddings.T

    def score_samples(
        self, samples: SampleBatch, normal_tracks: NormalTracks, threshold: float
    ) -> np.ndarray:
        """Return the score of each of `samples`, which is above `threshold` if it fits."""
        logits = samples.embeddings @ self._weights
        log_odds = self._compute_log_odds(logits)
        calibrated_log_odds = self._compute_log_odds(logits - self._estimate_biases(normal_tracks))
        log_odds += np.clip(calibrated_log_odds - log_odds, _MIN_SHIFT, _MAX_SHIFT)
        confidence = np.tanh(log_odds / _SCORE_SATURATION_LOG_ODDS)
        factors = _MIN_MATCH_FACTOR + (_MAX_MATCH_FACTOR - _MIN_MATCH_FACTOR) * confidence
        scores: np.ndarray = np.where(log_odds > 0, threshold * factors, 0.0)
        return scores[samples.crop_indexes]

    def _estimate_biases(self, normal_tracks: NormalTracks) -> np.ndarray:
        """Return what the camera's scene and image quality add to each text's logit.

        Crops that fit are left out, so that a match is found however often it has occurred.
        """
        step = 1 + len(normal_tracks.track_keys) // _MAX_CALIBRATION_CROP_COUNT
        logits = normal_tracks.embeddings[::step] @ self._weights
        is_other = self._compute_log_odds(logits) <= 0
        track_count = len(np.unique(normal_tracks.track_keys[::step][is_other]))
        weight = _MAX_CALIBRATION_WEIGHT * track_count / (track_count + _HALF_WEIGHT_TRACK_COUNT)
        biases: np.ndarray = weight * logits[is_other].sum(axis=0) / max(1, is_other.sum())
        return biases

    def _compute_log_odds(self, logits: np.ndarray) -> np.ndarray:
        """Return the log odds of a match, of shape (crops,), for `logits` of (crops, texts)."""
        wording_logits, logits = np.hsplit(logits, [self._wording_count])
        instance_logits = np.logaddexp.reduce(logits[:, self._is_match], axis=1)
        match_logits = np.logaddexp(wording_logits.max(axis=1), instance_logits)
        other_logits = np.logaddexp.reduce(logits[:, ~self._is_match], axis=1)
        log_odds: np.ndarray = match_logits - other_logits + _PRIOR_LOG_ODDS
        return log_odds


def list_wordings(text: str) -> list[str]:
    """Return the wordings that count for `text`. A still crop shows a fall only by its outcome."""
    text = text.lower().rstrip(".!")
    floor_text = text.replace("on the ground", "on the floor")
    if _FALL_PATTERN.search(text):
        # "A person falling" itself fits 1 to 2% of the people who walk, so it is replaced.
        return [floor_text, _FALL_PARAPHRASE] if " or " in text else [_FALL_PARAPHRASE]
    return list(dict.fromkeys([text, floor_text, text.replace("on the floor", "on the ground")]))


def _is_instance(alternative: str, text: str) -> bool:
    """Return whether `alternative` has all words of `text`, or of one side of an "or" in it."""
    alternative_words = _parse_words(alternative)
    return any(
        (words := _parse_words(part)) and words <= alternative_words
        for part in re.split(r"\bor\b", text.lower())
    )


def _parse_words(text: str) -> set[str]:
    """Return the words of `text` but its determiners, in lower case and without a plural ending."""
    words = set(re.findall(r"\w+", text.lower())) - _DETERMINERS
    return {re.sub(r"(ses|s)$", "", word) for word in words}

"""Defaults and limits of the settings in `fastad.core`.

`--help` prints them, so this module must import nothing.
"""

METHODS = ("cues", "paper")  # as stored in models and results
DEFAULT_METHOD = "cues"

DEFAULT_FALSE_ALARMS_PER_HOUR, MAX_FALSE_ALARMS_PER_HOUR = 4.0, 360.0
MAX_GRID_SIZE = 4
DEFAULT_ERROR_BOUND = 60.0
DEFAULT_SPARSITY = 16

DEFAULT_WARM_UP_SECONDS = 120.0
DEFAULT_TIMEOUT_SECONDS = 10.0
SAVE_TIMEOUT_SECONDS = 60.0  # maximum wait for pending snapshots and clips after a stop
DEFAULT_MAX_AGE, DEFAULT_MAX_SIZE = "30d", "20GB"  # of `serve`; `watch` has no limits
DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8750

TRACK_LABELS = ("person", "bicycle", "motorcycle", "car", "van", "bus", "truck", "animal", "other")
VEHICLE_LABELS = ("bicycle", "motorcycle", "car", "van", "bus", "truck")
DEFAULT_RANKED_MATCH_COUNT = 20
MAX_DESCRIPTION_COUNT = 32

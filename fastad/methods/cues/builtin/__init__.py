"""The cues of the default method. docs/method.md describes each."""

from fastad.methods.cues.builtin import burst, location, rarity, shape, speed, stationary
from fastad.methods.cues.cue import Cue

# The cues that training calibrates. A stored model uses only those that it names.
CUES: tuple[Cue, ...] = (
    speed.SpeedCue(),
    burst.BurstCue(),
    rarity.RarityCue(),
    location.LocationCue(),
    shape.ShapeCue(),
)
# Cues that only the models of earlier releases name.
RETIRED_CUES: tuple[Cue, ...] = (stationary.StationaryCue(),)

"""The default method: several cues, each calibrated on normal footage."""

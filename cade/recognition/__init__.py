"""Encoders and scorers of tracks, which `cade.plugin` gives to fastad."""

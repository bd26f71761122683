"""Sampling of training frames, and fitting of a model and its threshold."""

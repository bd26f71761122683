"""Inference with a finished run on videos, features and `fastad` results."""

"""Data types that all layers share. This package does not import PyAV."""

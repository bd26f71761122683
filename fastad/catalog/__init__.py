"""Grouping of inputs into recordings: duplicates, consecutive files and camera views."""

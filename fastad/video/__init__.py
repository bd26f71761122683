"""Demuxing, decoding, timestamps, seeking and corruption detection."""

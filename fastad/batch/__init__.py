"""Parallel, resumable scanning of recordings."""

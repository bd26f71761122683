"""The interface for packages that build a detector on fastad.

An extension imports only the public names of `fastad` and the names in `__all__` of these modules,
each of which loads only what it needs:

- `frames`: find videos and read their frames.
- `snippets`: read evenly spaced RGB frames of many videos, in parallel.
- `results`: turn per-frame scores into a `Result`, and rerank the events of an existing one.
- `recognition`: implement the plugin through which fastad recognizes tracks.
- `tracks`: scan a video for tracks, and embed their samples.
- `ranking`: get results that have only the scores of a ranker.
- `commands`: write commands with fastad's error handling, progress bar and outputs.
- `utils`: the file, text and worker helpers that keep an extension's behavior equal to fastad's.

The interface may change between releases.
"""

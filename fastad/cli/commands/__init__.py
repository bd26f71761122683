"""The subcommands, one per module: each parses its options, calls the library and prints.

`fastad --help` imports all of them, so they import NumPy and PyAV only inside their callbacks.
"""

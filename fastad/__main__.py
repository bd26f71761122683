"""The entry point of `python -m fastad`."""

from fastad.cli import main

main()

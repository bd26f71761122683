"""Stores what this release writes, for all later ones to open: `python -m tests.stored`.

Each module of this package has a `store_files` function that writes into the working directory.
"""

from contextlib import chdir
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from pkgutil import iter_modules

if __name__ == "__main__":
    package_directory = Path(__file__).resolve().parent
    names = [module.name for module in iter_modules([package_directory])]
    modules = [import_module(f"tests.stored.{name}") for name in names if name != "__main__"]
    (release_directory := package_directory / version("fastad")).mkdir()  # fails if it exists
    with chdir(release_directory):
        for module in modules:
            module.store_files()

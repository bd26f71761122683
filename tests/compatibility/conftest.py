"""Fixtures for the files that each release stored in tests/stored. Never rewrite those files."""

import shutil

import pytest

from tests.compatibility import RELEASES, STORED_DIRECTORY


@pytest.fixture(params=RELEASES)
def release(request, tmp_path, monkeypatch):
    """Change into a copy of each release's stored files, and return the release's version.

    Select releases with `@pytest.mark.parametrize("release", ["0.3.0"], indirect=True)`.
    """
    ignore = shutil.ignore_patterns("cade-*")  # large, and copied by their own tests
    source = STORED_DIRECTORY / request.param
    monkeypatch.chdir(shutil.copytree(source, tmp_path / "stored", ignore=ignore))
    return request.param

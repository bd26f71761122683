"""Installation from a wheel or a git URL gives a working command outside the checkout."""

import json
import subprocess
import sys
import zipfile

import pytest

import fastad_ext
from tests.support.media import REPOSITORY_ROOT

pytestmark = pytest.mark.slow


def run_command(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    """A wheel built via the sdist from the last commit, which excludes untracked files."""
    clone_directory = tmp_path_factory.mktemp("clone")
    run_command("git", "clone", "--quiet", REPOSITORY_ROOT, clone_directory)
    run_command(sys.executable, "-m", "build", clone_directory)
    return next(clone_directory.glob("dist/*.whl"))


def test_wheel_contains_type_information_and_every_page_asset(wheel_path):
    with zipfile.ZipFile(wheel_path) as archive:
        names = set(archive.namelist())
    assert names >= {"fastad_ext/py.typed", "fastad_ext/_kernels.pyi"}
    tracked_names = run_command("git", "ls-files", "cade", "fastad", cwd=REPOSITORY_ROOT).split()
    assert {"cade/py.typed", "fastad/py.typed", *tracked_names} - names == set()


@pytest.mark.parametrize("install_source", ["wheel", "git"])
def test_installed_command_detects_event(request, sample_directory, tmp_path, install_source):
    package = (
        request.getfixturevalue("wheel_path")
        if install_source == "wheel"
        else f"git+{REPOSITORY_ROOT.as_uri()}"
    )
    run_command(sys.executable, "-m", "venv", tmp_path)
    pip_path, fastad_path = tmp_path / "bin" / "pip", tmp_path / "bin" / "fastad"
    run_command(pip_path, "install", "--quiet", "--no-compile", package, cwd=tmp_path)
    assert "torch" not in run_command(pip_path, "list")
    record = json.loads(
        run_command(
            fastad_path,
            "detect",
            sample_directory / "incident.mp4",
            "--json",
            "--top=1",
            cwd=tmp_path,
        )
    )
    run_command(
        fastad_path,
        "detect",
        sample_directory / "incident.mp4",
        "--top=1",
        "--report=r.html",
        cwd=tmp_path,
    )
    assert 'id="video-0"' in (tmp_path / "r.html").read_text()
    assert 5 < record["events"][0]["peak"] < 9
    model_info = json.loads(
        run_command(fastad_path, "info", sample_directory / "scene.model", "--json", cwd=tmp_path)
    )
    assert model_info["kernels"] == fastad_ext.get_active_isa()
    train_command = [tmp_path / "bin" / "python", "-m", "cade.train"]
    assert (
        b"'fastad[cade]'" in subprocess.run(train_command, cwd=tmp_path, capture_output=True).stderr
    )

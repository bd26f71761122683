"""The `cade.train` command."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from cade.cli import train
from tests.support.media import REPOSITORY_ROOT


@pytest.mark.slow
def test_demo_shows_forgetting_and_retention(tmp_path):
    result = CliRunner().invoke(train.command, ["--out", str(tmp_path)])
    fine_tuning_aucs, ridge_aucs = (line.split()[-4:] for line in result.stdout.splitlines()[-4:-2])
    assert min(float(fine_tuning_aucs[0]), float(ridge_aucs[0])) > 0.95
    assert float(fine_tuning_aucs[-1]) < 0.75 < 0.9 < min(map(float, ridge_aucs))
    assert f"{json.loads((tmp_path / 'metrics.json').read_text())['auc']:.3f}" == ridge_aucs[-1]


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        (["--data", "nowhere"], 1, "nowhere: not a directory"),
        (["--device", "cuda:99"], 1, "device cuda:99 is not available"),
        (["--method", "ft", "--plot", "nothing"], 1, "with frame labels, got: nothing"),
        (["--base=mist", "--batch", "1000", "--segments", "1000"], 1, "the limit is 131,072"),
        (["--replay", "nan"], 2, "replay must be from 0 to 16, got nan"),
        (["--base=mist", "--method=ridge"], 2, "base must be none for the method ridge"),
        (["--from", "run"], 2, "--from and --cluster-by need --data"),
        (["--from", "nowhere", "--data", "."], 1, "nowhere: is not a run"),
        (["--base", "clip"], 2, "'clip' is not one of"),
    ],
)
def test_train_command_prints_error_for_invalid_options(options, exit_code, message):
    result = CliRunner().invoke(train.command, options)
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert message in result.stderr.splitlines()[-1]


def test_help_groups_options_by_method():
    sections = CliRunner().invoke(train.command, ["--help"]).stdout.split("\nOptions")
    for option, heading in [
        ("--scale", ":"),
        ("--preset", " for --method ft, ewc, si, icarl, cade, mtl:"),
        ("--strength", " for --method ewc, si:"),
        ("--replay", " for --method cade:"),
    ]:
        assert [text.splitlines()[0] for text in sections if f"  {option} " in text] == [heading]


@pytest.mark.parametrize(
    ("method", "ignored"), [("ridge", "--epochs, --damping"), ("ewc", "--damping")]
)
def test_options_of_other_methods_are_reported(method, ignored):
    arguments = ["--data=nowhere", f"--method={method}", "--epochs=1", "--damping=1", "--seed=1"]
    assert f"{method} ignores {ignored}\n" in CliRunner().invoke(train.command, arguments).stderr


def test_train_command_names_the_extra_if_torch_is_missing():
    script = "import runpy, sys; sys.modules['torch'] = None\n"
    script += "runpy.run_module('cade.train', {}, '__main__')"
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=REPOSITORY_ROOT
    )
    assert result.returncode == 1
    assert result.stderr == "error: cade needs PyTorch: pip install 'fastad[cade]'\n"

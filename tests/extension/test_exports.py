"""import-linter checks which modules cade imports. This checks which names, and their cost."""

import ast
import subprocess
import sys
from importlib import import_module

import pytest

from tests.support.media import REPOSITORY_ROOT


def test_cade_imports_only_exported_names():
    imports = {
        (node.module, alias.name)
        for path in (REPOSITORY_ROOT / "cade").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "fastad"
        for alias in node.names
    }
    assert ("fastad.extension.results", "ResultBuilder") in imports
    assert not [item for item in imports if item[1] not in import_module(item[0]).__all__]


@pytest.mark.slow
def test_train_command_starts_without_pyav_or_pytorch():
    script = "import sys, cade.train; print(*{'av', 'torch'} & sys.modules.keys())"
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY_ROOT).split() == []
    )

"""The markup, styles and scripts that the report and the inbox share."""

from collections.abc import Iterable
from importlib.resources import files

import jinja2

_SCRIPT_NAMES = "dom.js", "player.js", "region_canvas.js", "verdict_buttons.js"


def create_environment(package: str) -> jinja2.Environment:
    """Return an autoescaping environment with the templates of `package` and the shared ones."""
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(name, ".") for name in (package, __name__)]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def bundle_scripts(package: str, names: Iterable[str]) -> str:
    """Concatenate the shared scripts and the scripts `names` of `package`, in that order."""
    return _concatenate_files(_SCRIPT_NAMES, package, names)


def bundle_styles(package: str, names: Iterable[str]) -> str:
    """Concatenate the shared style sheet and the style sheets `names` of `package`."""
    return _concatenate_files(["components.css"], package, names)


def _concatenate_files(shared_names: Iterable[str], package: str, names: Iterable[str]) -> str:
    paths = [files(__name__) / name for name in shared_names]
    paths += [files(package) / name for name in names]
    return "\n".join(path.read_text("utf-8") for path in paths)

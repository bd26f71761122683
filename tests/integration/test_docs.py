"""Consistency of the docs and `--help` with the code. test_doc_examples.py runs the examples."""

import re
from importlib import import_module

import pytest

from fastad.cli.command_group import cli
from tests.support.media import DOC_PAGES, REPOSITORY_ROOT
from tools import api_reference

CADE_COMMAND_NAMES = ["extract", "reproduce", "score", "train"]


def read_prose(page):
    """Return the Markdown of `page` without its code blocks."""
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_resolve_and_readme_links_every_page():
    broken_links = []
    for page in [*DOC_PAGES, REPOSITORY_ROOT / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {name}#{anchor}")
    assert broken_links == []
    readme = read_prose(DOC_PAGES[0])
    assert [
        page for page in DOC_PAGES[1:] if page.relative_to(REPOSITORY_ROOT).as_posix() not in readme
    ] == []


@pytest.mark.parametrize("name", [*cli.commands, *CADE_COMMAND_NAMES])
def test_help_contains_example_that_parses(name):
    if name in CADE_COMMAND_NAMES:
        pytest.importorskip("torch", reason="needs the extra cade")
    command = cli.commands.get(name) or import_module(f"cade.cli.{name}").command
    examples = re.findall(rf"(?:fastad |python -m cade\.){name}\b(.*)", command.help)
    assert examples
    for example in examples:
        command.make_context(name, example.split())


def test_api_reference_matches_docstrings():
    assert api_reference.OUTPUT_PATH.read_text("utf-8") == api_reference.render_reference(), (
        "run `make docs`"
    )


def test_every_option_is_documented():
    docs_text = "".join(page.read_text("utf-8") for page in DOC_PAGES)
    options = [option.opts for command in cli.commands.values() for option in command.params]
    undocumented_options = [
        names
        for names in options
        if names[0].startswith("-")
        and not any(re.search(rf"{name}\b", docs_text) for name in names)
    ]
    assert undocumented_options == []

import argparse
import re
from pathlib import Path

import msgspec
import pytest

from infra.cli import build_parser
from slatewise.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(name):
    return (ROOT / "docs" / name).read_text()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(f"{page}.md"), re.S)


def commands(parser, name=""):
    """Each command's name, with its options other than those that `files.md` and `--help` describe."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        own = (action for action in parser._actions if action.default is not argparse.SUPPRESS)
        return {name.strip(): {action.option_strings[-1] for action in own if action.option_strings}}
    found = {}
    for word, child in groups[0].choices.items():
        found |= commands(child, f"{name} {word}")
    return found


def test_every_command_and_option_is_listed():
    tables = "".join(part for part in read("commands.md").split("\n\n") if part.startswith("| Command |"))
    usages = re.findall(r"^\| `([a-z -]+)(\b[^`]*)` \|", tables, re.M)
    listed = {name.strip(): set(re.findall(r"--[a-z-]+", rest)) for name, rest in usages}
    assert listed == commands(build_parser())


def test_every_setting_is_listed_with_its_default():
    words = {None: "unset", "": "empty", (): "empty"}
    expected = {
        field.name: words.get(field.default, f"`{field.default}`")
        for field in msgspec.structs.fields(Settings)
        if not field.required
    }
    assert dict(re.findall(r"^\| `(\w+)` \| (.+?) \|", read("settings.md"), re.M)) == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []

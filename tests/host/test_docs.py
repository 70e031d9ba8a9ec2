"""The manual's recipes load, its commands parse, its links resolve, and its keys are current."""

import re
import shlex

import pytest
import typer
import yaml

from docs.make_reference import GUIDES, PAGE, reference_page, sections
from tests.docs import PAGES, ROOT, blocks
from tests.project import SMALL
from toolchain.cli.commands import app
from toolchain.recipe.json_schema import json_schema
from toolchain.recipe.load import load_recipe
from toolchain.recipe.schema import Recipe

RECIPES = [
    pytest.param(text, id=f"{page.name}-{number}")
    for page in PAGES
    for number, text in enumerate(blocks(page, "yaml"))
    if isinstance(keys := yaml.safe_load(text), dict)
    and keys.keys() <= {*Recipe.model_fields, "extends"}
]
COMMANDS = [
    line.partition("ptebuild ")[2]
    for page in PAGES
    for text in blocks(page, "sh")
    for line in text.splitlines()
    if re.match(r"(\.venv/bin/)?ptebuild ", line)
]


def test_the_examples_were_found():
    assert len(RECIPES) >= 8 and len(COMMANDS) >= 12


@pytest.mark.parametrize("text", RECIPES)
def test_recipes_load(tmp_path, text):
    base = SMALL | {"model": {}} if "hub:" in text else SMALL
    (tmp_path / "base.yaml").write_text(yaml.safe_dump(base))
    (tmp_path / "page.yaml").write_text(
        text if "extends:" in text else f"extends: base.yaml\n{text}"
    )
    assert load_recipe(tmp_path / "page.yaml").recipe.targets


@pytest.mark.parametrize("line", COMMANDS)
def test_commands_parse(line):
    name, *arguments = shlex.split(line, comments=True)
    with typer.main.get_command(app).commands[name].make_context(name, arguments) as context:
        assert context.args == []


def assert_exists(target, anchor):
    assert target.exists()
    if anchor:
        prose = re.sub(r"^```.*?^```", "", target.read_text(), flags=re.DOTALL | re.MULTILINE)
        headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert_exists(page.parent / file if file else page, anchor)


def test_the_pages_that_the_code_names_exist():
    folders = ".ci .github action benchmarks images ptebuild recipes runner tests toolchain"
    files = [*ROOT.iterdir(), *(it for name in folders.split() for it in (ROOT / name).rglob("*"))]
    named = {
        found
        for file in files
        if file.is_file() and not {"released", "__pycache__"} & {*file.relative_to(ROOT).parts}
        for found in re.findall(
            r"\b(docs/[\w./-]+\.(?:md|json|png|py))\b#?([\w-]*)", file.read_text("latin-1")
        )
    }
    assert named
    for path, anchor in sorted(named):
        assert_exists(ROOT / path, anchor)


def test_the_reference_of_keys_is_what_the_schema_gives():
    """Write it anew with `.venv/bin/python docs/make_reference.py`."""
    assert PAGE.read_text() == reference_page(json_schema())


def test_the_reference_of_keys_has_every_section_and_its_guide():
    schema = json_schema()
    headings = {heading for heading, _ in sections(schema).values()}
    assert len(headings) == 1 + len(schema["$defs"]) and GUIDES.keys() <= headings


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    for page in ROOT.glob("docs/*/*.md"):
        assert f"({page.parent.name}/{page.name})" in index

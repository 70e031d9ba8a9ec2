"""What the command prints under GitHub Actions, and what users' text cannot make it print."""

import html
import re
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.workflow_tools import commands_in
from toolchain.cli import actions
from toolchain.cli.console import plain, show_error
from toolchain.errors import UsageError

COMMANDS = "a\n::warning::b\r::warning::c\n \u00a0::warning::d ##[warning]e %0A::warning::f"
MARKUP = "</code><img src=x>\n\n# a [b](c) *d* _e_ `f` @g #1 :smile: &amp; | https://h.example"


@pytest.fixture
def summary(project, monkeypatch, tmp_path):
    variables = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_WORKSPACE": str(project.folder),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
    }
    project.variables |= variables
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return tmp_path / "summary"


def tags_in(page):
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(page)
    return tags


def test_a_fault_is_annotated_on_its_line(project, summary):
    recipe = project.recipe(sead=1)
    line = recipe.read_text().splitlines().index("sead: 1") + 1
    ((name, place, text),) = commands_in(project.run("check", recipe, status=2).stderr)
    assert (name, place) == ("error", f"file=small.yaml,line={line}") and "sead" in text


def test_nothing_is_added_elsewhere(project):
    assert not commands_in(project.run("check", project.recipe(sead=1), status=2).stderr)


def test_a_build_that_stops_closes_its_group_and_is_summarized(project, summary):
    project.recipe()
    found = commands_in(project.build("--locked", status=2).stderr)
    assert [name for name, _, _ in found] == ["group", "endgroup", "error"]
    assert "small: failed" in html.unescape(summary.read_text())
    assert "ptebuild lock" in summary.read_text()


def test_keys_and_file_names_cannot_become_commands(project, summary):
    file = "a,line=9::b\n::warning::c ##[warning]%0A.yaml"
    project.recipe(**{COMMANDS: 1}).rename(project.folder / file)
    done = project.run("check", file, status=2)
    found = commands_in(done.stdout + done.stderr)
    assert found and {name for name, _, _ in found} == {"error"}
    for _, place, _ in found:
        named, line = place.split(",")
        assert unquote(named) == f"file={file}" and re.fullmatch(r"line=\d+", line)


def test_an_error_is_one_annotation_that_keeps_its_text(summary, capsys):
    show_error(UsageError("100%0A\nnext"))
    ((name, _, text),) = commands_in(capsys.readouterr().err)
    assert (name, unquote(text)) == ("error", "100%0A\nnext")


def test_an_annotation_cannot_steer_the_log(summary, capsys):
    show_error(UsageError(f"{COMMANDS}\n##[group]\x1b[8m"))
    ((name, _, text),) = commands_in(capsys.readouterr().err)
    assert name == "error" and not commands_in(unquote(text)) and "\x1b" not in text


def test_an_annotation_survives_a_file_name_that_is_not_utf8(project, summary):
    done = project.run("check", "caf\udce9.yaml", status=2)
    assert [name for name, _, _ in commands_in(done.stderr)] == ["error"]


_PIECES = ["::", ":", "#", "##[", "[", "]", "warning", "\n", "\r", " ", "\t", "\x85", "\u3000"]


@given(st.lists(st.sampled_from(_PIECES)).map("".join))
@example(":::warning::")
@example("###[warning]")
def test_no_printed_text_is_a_command(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GITHUB_ACTIONS", "true")
        lines = re.split(r"[\r\n]", plain(text))
    assert not any(line.lstrip().startswith("::") or "##[" in line for line in lines)


def test_text_in_a_summary_cannot_become_markup(summary):
    actions.summarize(MARKUP, [[MARKUP], [MARKUP]], [MARKUP])
    page = summary.read_text()
    assert tags_in(page) == {"h3", "table", "tr", "th", "td", "ul", "li", "code"}
    # A blank line would end the HTML block, and Markdown would be read from there on.
    assert "\n" not in page.rstrip()
    assert [html.unescape(it) for it in re.findall("<code>(.*?)</code>", page)] == [MARKUP] * 4


def test_a_summary_stays_within_what_github_shows(summary):
    for _ in range(3):
        actions.summarize("net", [], ["<" * 2000] * 40)
    assert summary.stat().st_size < 2**20 and "Too long" in summary.read_text()

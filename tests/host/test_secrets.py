"""Passwords and hidden files stay out of messages, locks and outputs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolchain.errors import RecipeError
from toolchain.recipe.code import collect_code
from toolchain.recipe.load import load_recipe
from toolchain.recipe.urls import public_url, web_address, without_credentials

PIN = "5" * 64


@pytest.mark.parametrize(
    "password", ["hun/ter2", "hun#ter2", "hun?ter2", "12/ter2", "h@n/ter2", "[hun]ter2"]
)
@pytest.mark.parametrize("where", ["url", "path", "indexes", "extends"])
def test_a_password_is_never_shown_or_stored(project, where, password):
    url = f"https://me:{password}@example.org/weights.pth"
    changes = {
        "url": {"model": {"weights": {"url": url, "sha256": PIN}}},
        "path": {"model": {"weights": {"path": url}}},
        "indexes": {"toolchain": {"indexes": [url]}},
        "extends": {"extends": url},
    }
    done = project.run("lock", project.recipe(**changes[where]), "--offline", status=2)
    assert "ter2" not in done.stdout + done.stderr and "hun" not in done.stderr
    assert not (project.folder / "small.lock").exists()


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.text("/#?@:[]%.1a", max_size=5), st.sampled_from(["example.org", "127.0.0.1:8080"]))
def test_a_url_is_refused_or_loses_its_whole_password(start, host):
    url = f"https://me:{start}SECRET@{host}/file"
    assert "SECRET" not in without_credentials(f"at {url}.")
    try:
        assert public_url(web_address(url)) == f"https://{host}/file"
    except ValueError as error:
        assert "SECRET" not in str(error)


@pytest.mark.parametrize(
    "url",
    [
        "https://example.org/@scope/model@1.0/logo@2x.png",
        "https://example.org:8443/model@1.0/a.pth?mail=me@example.org",
        "http://nas/models@2/a.pth",
        "https://me:p%2Fss@example.org/a.pth",
    ],
)
def test_an_at_sign_elsewhere_is_no_password(url):
    assert web_address(url) == url


def included(project, *patterns, **changes):
    code = collect_code(load_recipe(project.recipe(include=list(patterns), **changes)))
    return set(code["model", "factory"].files) - {"nets.py"}


def test_hidden_files_clutter_and_outputs_enter_only_when_named(project):
    names = ["nets/a.json", "nets/.env", "nets/.keys/b.json", "nets/__pycache__/c.pyc"]
    names += ["nets/.DS_Store", "dist/x/manifest.json", "dist/x/SHA256SUMS", "dist/x/recipe/d.json"]
    for name in names:
        (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (project.folder / name).write_text("")
    assert included(project, "nets/**/*") == included(project, "**/*.json") == {"nets/a.json"}
    assert included(project, "nets/.env", "nets/.keys/*") == {"nets/.env", "nets/.keys/b.json"}
    assert included(project, "nets/.*") == {"nets/.env"}


def test_private_data_cannot_be_included(project):
    assert included(project, "**/*.txt") == {"data/note.txt"}
    with pytest.raises(RecipeError, match="the data is private"):
        included(project, "**/*.txt", data={"private": True})

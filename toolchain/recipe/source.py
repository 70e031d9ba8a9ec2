"""A source: where one input comes from, and what it must hash to."""

from typing import Annotated, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, model_validator

from toolchain.recipe.fields import TEXT_OR_NUMBER, Section, Size, matching, one_or_many
from toolchain.recipe.urls import is_url, public_url, web_address


def _not_a_url(path: str) -> str:
    if is_url(path):
        raise ValueError("this is a URL, which goes under `url`; `path` names a local file")
    return path


Url = Annotated[str, AfterValidator(web_address)]
Sha256 = Annotated[
    str, matching(r"[0-9a-fA-F]{64}", "a sha256 of 64 hex digits"), AfterValidator(str.lower)
]


class Source(Section):
    url: Annotated[list[Url], *one_or_many({"type": "string"})] | None = None
    """One URL, or mirrors that are tried in order."""
    path: Annotated[str, AfterValidator(_not_a_url)] | None = None
    """A file or a folder, relative to the recipe."""
    pypi: Annotated[str, matching(r"\w[\w.-]*==[\w.+!]+", "name==version")] | None = None
    """A package's wheel, as name==version."""
    sha256: Sha256 | None = None
    size: Size | None = None
    version: Annotated[str, TEXT_OR_NUMBER] | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(map(bool, (self.url, self.path, self.pypi))) != 1:
            raise ValueError("a source needs exactly one of `url`, `path` and `pypi`")
        return self

    @property
    def origin(self) -> str:
        """Where it comes from, fit to be shown and stored."""
        if self.url:
            return public_url(self.url[0])
        return f"pypi:{self.pypi}" if self.pypi else "path"

    @property
    def file_name(self) -> str:
        location = unquote(urlsplit(self.url[0]).path) if self.url else self.path or "package.whl"
        name = location.replace("\\", "/").rstrip("/").rpartition("/")[2]
        return name if name.strip(".") else "file"

"""Taking the paths of the build machine out of a text."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

HOME = "home"  # the folders below it are none of the build's, so they go too

# Not the slash of a URL, of `a/b`, of `1 / 2` or of `</code>`.
_START = r"(?:(?<=file://)|(?<![\w./<>)\]*~-]))"
_PART = r"[^\s/'\"`,;:()\[\]<>]+"
_ABSOLUTE = re.compile(rf"{_START}/{_PART}")
_QUOTED = re.compile(r"""(?<=(['"]))/[^\s/][^\n'"]*(?=\1)""")  # so it may hold spaces
_BARE = re.compile(rf"{_START}(?:/{_PART}){{2,}}/?")
_AT_HOME = re.compile(rf"<{HOME}>(?:/{_PART})+")
_PACKAGE = re.compile(r".*/(?:site-packages|lib/python3\.\d+)/(.+)")


class MachinePaths:
    def __init__(self, named: Mapping[Path, str]) -> None:
        """`named` holds the words for the folders and files that a build is known to use."""
        self._named = {str(path): words for path, words in named.items() if path != path.parent}

    @cached_property
    def _known(self) -> re.Pattern[str]:
        # A long path is itself after anything, such as a colour code. `/data` may be in `my/data`.
        paths = "|".join(
            ("" if it.count("/") > 1 else _START) + re.escape(it)
            for it in sorted(self._named, key=len, reverse=True)
        )
        return re.compile(rf"(?:{paths or '(?!)'})(?![\w-]|\.\w)")

    def named_in(self, text: str) -> str:
        """For a text in which a leading slash need not start a path."""
        named = self._known.sub(lambda found: f"<{self._named[found[0]]}>", text)
        return _AT_HOME.sub(_end_of, named)

    def hidden_in(self, text: str) -> str:
        """Of a path that is not known, only the end stays."""
        return _BARE.sub(_end_of, _QUOTED.sub(_end_of, self.named_in(text)))


def _end_of(found: re.Match[str]) -> str:
    in_a_package = _PACKAGE.fullmatch(found[0])
    return f".../{in_a_package[1] if in_a_package else Path(found[0]).name}"


def up_to_a_path(text: str) -> str:
    """For a text of which nothing is known: a path may hold spaces, and end in a sample's name."""
    found = _ABSOLUTE.search(text)
    return f"{text[: found.start()]}..." if found else text

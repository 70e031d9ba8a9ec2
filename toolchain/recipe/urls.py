"""The form of a URL that may be shown and stored."""

import re
from urllib.parse import urlsplit, urlunsplit

HUB = "https://huggingface.co"

_ANY_URL = re.compile(r"([A-Za-z][\w+.-]+:/{1,2})(?:\S*@)?([^\s?#`'\"]*)(?:[?#][^\s`'\"]*)?")
_HOST = r"(?:[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}|\d+(?:\.\d+){3}|localhost|\[[\da-fA-F:]+\])"
_ESCAPE = (
    "this URL's user name or password holds a character that ends it early, or its port is not a "
    "number. Write / # ? [ ] in a password as %2F %23 %3F %5B %5D, and any other @ as %40, or put "
    "the password in .netrc"
)


def public_url(url: str) -> str:
    """`url` without the parts that can hold a credential: user, password, query and fragment."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def without_credentials(text: str) -> str:
    """`text` with each URL in it, well formed or not, cut from its last @ to its query."""
    return _ANY_URL.sub(r"\1\2", text)


def is_url(text: str) -> bool:
    return bool(re.match(r"\s*[A-Za-z][\w+.-]+://", text))


def web_address(url: str) -> str:
    """Refuses a URL in which `public_url` would take a part of a password for the host or path."""
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018
    except ValueError:
        raise ValueError(_ESCAPE) from None  # Python's own message quotes the password
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected an http or https URL; for a local file, use `path`")
    if "@" in (rest := url.partition(parts.netloc)[2]):
        may_hold_a_password = ":" in parts.netloc
        starts_with_a_host = re.fullmatch(rf"(.*@)?{_HOST}(:\d+)?", parts.netloc)
        goes_on_with_a_host = re.search(rf"@{_HOST}(:\d+)?/", rest)
        if sum(map(bool, (may_hold_a_password, not starts_with_a_host, goes_on_with_a_host))) > 1:
            raise ValueError(_ESCAPE)
    return url

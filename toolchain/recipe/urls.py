"""The form of a URL that may be shown and stored."""

import re
from urllib.parse import urlsplit, urlunsplit


def public_url(url: str) -> str:
    """`url` without the parts that can hold a credential: user, password, query and fragment."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def without_credentials(text: str) -> str:
    """`text` with each URL in it, well formed or not, cut as `public_url` would."""
    return re.sub(r"(https?://)(?:[^\s/]*@)?([^\s?#`'\"]*)(?:[?#][^\s`'\"]*)?", r"\1\2", text)

"""The form of a URL that may be shown and stored."""

from urllib.parse import urlsplit, urlunsplit


def public_url(url: str) -> str:
    """`url` without the parts that can hold a credential: user, password, query and fragment."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))

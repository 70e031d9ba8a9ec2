"""The Hugging Face Hub: its stand-in, its token, and advice on its refusals."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit, urlunsplit

from toolchain.errors import SourceError
from toolchain.recipe.urls import HUB, public_url, web_address

_NO_TOKEN = "HF_HUB_DISABLE_IMPLICIT_TOKEN"
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
# The oldest repositories have no owner in their name.
_FILE = re.compile(r"(/(?:datasets/|spaces/)?[^/]+(?:/[^/]+)?)/(blob|raw|resolve)/(.+)")


def _endpoint() -> str | None:
    """None if it is malformed, which matters only to a file on the Hub."""
    try:
        return web_address(os.environ.get("HF_ENDPOINT", "").strip() or HUB).rstrip("/")
    except ValueError:
        return None


def _path_below(base: str, url: str) -> str | None:
    """The rest of `url`'s path, if it lies at or below `base`."""
    outer, inner = urlsplit(public_url(base)), urlsplit(public_url(url))
    origins = {
        (it.scheme, it.netloc.lower().removesuffix(_DEFAULT_PORTS.get(it.scheme, "")))
        for it in (outer, inner)
    }
    is_below = len(origins) == 1 and f"{inner.path}/".startswith(f"{outer.path}/")
    return inner.path.removeprefix(outer.path) if is_below else None


def _path_on_hub(url: str) -> str | None:
    return _path_below(HUB, url) or _path_below(_endpoint() or HUB, url)


def is_hub(url: str) -> bool:
    """Whether `url` is on the Hub itself or on the endpoint that stands in for it."""
    return bool(_path_on_hub(url))


def through_endpoint(url: str) -> str:
    """Where to ask for `url`. A password in it is for the Hub, so the endpoint gets none."""
    path, endpoint = _path_below(HUB, url), _endpoint()
    if not path:
        return url
    if not endpoint:
        raise SourceError(
            f"HF_ENDPOINT is not a usable http or https URL. Set it to one like {HUB}, with any "
            "password percent-encoded, or unset it."
        )
    if _path_below(endpoint, url):
        return url
    base = urlsplit(endpoint)
    return urlunsplit(base._replace(path=base.path + path, query=urlsplit(url).query))


def file_behind_page(url: str) -> str | None:
    """The URL of the file that a `/blob/` page shows."""
    match = _FILE.fullmatch(_path_on_hub(url) or "")
    return f"{HUB}{match[1]}/resolve/{match[3]}" if match and match[2] == "blob" else None


def file_in_a_repository(url: str) -> tuple[str, str, str] | None:
    """The model's repository, the revision and the path."""
    match = _FILE.fullmatch(_path_on_hub(url) or "")
    if not match or match[1].startswith(("/datasets/", "/spaces/")):
        return None
    revision, _, path = match[3].partition("/")
    return (match[1][1:], unquote(revision), unquote(path)) if path else None


def token() -> str:
    """The token that huggingface_hub would send, or an empty text."""
    if _token_is_disabled():
        return ""
    given = os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN", "")
    return given.strip() or _stored_token()


def _token_is_disabled() -> bool:
    return os.environ.get(_NO_TOKEN, "").lower() in ("1", "on", "true", "yes")


def _stored_token() -> str:
    home = (
        os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    )
    named = os.path.expandvars(os.environ.get("HF_TOKEN_PATH") or f"{home}/token")
    path = Path(os.path.expanduser(named))  # noqa: PTH111 (pathlib's fails without a home)
    try:
        return path.read_text("latin-1").strip()
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise SourceError(
            f"Could not read the Hugging Face token in {path}: {type(error).__name__}: "
            f"{error.strerror}. Set HF_TOKEN, or set {_NO_TOKEN}=1 to send no token."
        ) from error


def login_advice(error_code: str | None) -> str:
    """What to do about a 401 or a 403 that came with this `X-Error-Code`."""
    if _token_is_disabled():
        login = f"No token was sent, because {_NO_TOKEN} is set: unset it."
    elif token():
        login = "If your token has expired or lacks access, renew HF_TOKEN or run `hf auth login`."
    else:
        login = "No token was found: set HF_TOKEN, or run `hf auth login`."
    if error_code == "GatedRepo":
        return (
            "The repository is gated. Accept its terms on its page at huggingface.co, and wait "
            f"until your account is granted access. {login}"
        )
    return f"Check the URL: the repository may be private, or may not exist. {login}"

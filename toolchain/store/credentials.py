"""An HTTP session that gives each host its own credentials, and no other host's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from requests.utils import get_netrc_auth, select_proxy

from toolchain.store import hub
from toolchain.store.certificates import ca_bundle
from toolchain.store.indexes import index_login

_borrowed: dict[str, str] = {}  # Authorization headers, by origin


def to_lend(urls: Iterable[str]) -> dict[str, str]:
    """What this machine would send with these URLs, for another that fetches them in its place."""
    asked = (it for it in map(hub.through_endpoint, urls) if urlsplit(it).username is None)
    prepared = (authorize(requests.Request("GET", it).prepare()) for it in asked)
    return {_origin(it): own for it in prepared if (own := it.headers.get("Authorization"))}


@contextmanager
def borrowed(lent: dict[str, str]) -> Iterator[None]:
    _borrowed.update(lent)
    try:
        yield
    finally:
        _borrowed.clear()


def _origin(request: requests.PreparedRequest) -> str:
    return "://".join(urlsplit(request.url or "")[:2])


def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """Add the most specific credential there is for this request's host."""
    url = request.url or ""
    parts = urlsplit(url)
    if parts.username is not None:
        password = unquote_to_bytes(parts.password or "")
        HTTPBasicAuth(unquote_to_bytes(parts.username), password)(request)
    elif header := _borrowed.get(_origin(request)):
        request.headers["Authorization"] = header
    elif hub.is_hub(url) and (token := hub.token()):
        request.headers["Authorization"] = f"Bearer {token}"
    elif login := get_netrc_auth(url):
        HTTPBasicAuth(login[0].encode(), login[1].encode())(request)
    elif for_index := index_login(url):
        user, _, password = map(unquote_to_bytes, for_index.partition(":"))
        HTTPBasicAuth(user, password)(request)
    return request


class _TrustingAdapter(HTTPAdapter):
    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:  # type: ignore[override]
        url = request.url or ""
        hops = (url, select_proxy(url, options["proxies"]) or "")
        if not any(hop.lower().startswith("https:") for hop in hops):
            return super().send(request, **options)
        with ca_bundle() as bundle:
            return super().send(request, **{**options, "verify": bundle or True})


class Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self.auth = authorize
        for scheme in ("http://", "https://"):
            self.mount(scheme, _TrustingAdapter())

    def rebuild_auth(
        self, prepared_request: requests.PreparedRequest, response: requests.Response
    ) -> None:
        if self.should_strip_auth(response.url, prepared_request.url):  # type: ignore[no-untyped-call]
            prepared_request.headers.pop("Authorization", None)
        if "Authorization" not in prepared_request.headers:
            authorize(prepared_request)

    def rebuild_proxies(
        self, prepared_request: requests.PreparedRequest, proxies: object
    ) -> dict[str, str]:
        # requests would keep the first host's proxy for a redirect to a host in NO_PROXY.
        return super().rebuild_proxies(prepared_request, {})  # type: ignore[no-untyped-call,no-any-return]

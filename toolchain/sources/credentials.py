"""An HTTP session that gives each host its own credentials, and no other host's."""

import os
from urllib.parse import unquote_to_bytes, urlsplit

import requests
from requests.auth import HTTPBasicAuth
from requests.utils import get_netrc_auth

HF_ORIGIN = ("https", "huggingface.co")
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


def ca_bundle() -> str | None:
    """The CA certificates that the environment names. requests knows only the first two names."""
    return next(filter(None, map(os.environ.get, CA_VARIABLES)), None)


def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """Add the most specific credential there is for this request's host."""
    url = request.url or ""
    parts = urlsplit(url)
    token = os.environ.get("HF_TOKEN", "").strip()
    if parts.username is not None:
        password = unquote_to_bytes(parts.password or "")
        HTTPBasicAuth(unquote_to_bytes(parts.username), password)(request)
    elif token and (parts.scheme, parts.netloc.lower().removesuffix(":443")) == HF_ORIGIN:
        request.headers["Authorization"] = f"Bearer {token}"
    elif login := get_netrc_auth(url):
        HTTPBasicAuth(login[0].encode(), login[1].encode())(request)
    return request


class Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self.auth = authorize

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

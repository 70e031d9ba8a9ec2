"""Which download failures are worth another try, in words that quote no credential."""

import re
import ssl
from http import HTTPStatus

import requests
import urllib3

from toolchain.recipe.urls import public_url
from toolchain.store import hub
from toolchain.store.certificates import CHECK_CA

MAX_RETRY_AFTER = 300.0

CHECK_URL = "Check the URL in the recipe, or add a mirror."
CHECK_LOGIN = "Check the URL, and your credentials in .netrc or, for huggingface.co, HF_TOKEN."
CHECK_PIN = "If the file was meant to change, update its sha256 and size, and lock again."

_QUOTA_FIELD = re.compile(r";\s*([rt])\s*=\s*(\d+)")


class Refused(Exception):
    """This URL will not give the file. The text names the cause and the next step."""


class Interrupted(Exception):
    """Another request may do better. The text names the cause."""

    def __init__(self, cause: str, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.wait = wait


def status_failure(response: requests.Response) -> Refused | Interrupted:
    status = response.status_code
    # The server's own reason phrase could echo the request.
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    cause = f"HTTP {status} {phrase}".strip() + redirected(response)
    if status in (408, 425, 429) or (status >= 500 and status not in (501, 505, 511)):
        wait = max(_retry_after(response), _quota_reset(response) if status == 429 else 0.0)
        if wait > MAX_RETRY_AFTER:
            return Refused(f"{cause}, with a request to wait {wait:.0f} s. Run again after that.")
        return Interrupted(cause, wait)
    if status == 407:
        return Refused(f"{cause}. Check the user and password in HTTP_PROXY.")
    if status in (401, 403) and hub.is_hub(response.url):
        return Refused(f"{cause}. {hub.login_advice(response.headers.get('X-Error-Code'))}")
    return Refused(f"{cause}. {CHECK_LOGIN if status in (401, 403) else CHECK_URL}")


def redirected(response: requests.Response) -> str:
    return f" (redirected to {public_url(response.url)})" if response.history else ""


def _retry_after(response: requests.Response) -> float:
    try:
        return urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except urllib3.exceptions.InvalidHeader:
        return 0.0  # the usual backoff applies


def _quota_reset(response: requests.Response) -> float:
    """From `RateLimit: "name";r=0;t=55`, in which `r` requests remain for `t` seconds."""
    listed = response.headers.get("RateLimit", "").split(",")
    quotas = [{name: float(it) for name, it in _QUOTA_FIELD.findall(text)} for text in listed]
    spent = [quota for quota in quotas if quota.get("r") == 0]
    return max(quota.get("t", 0.0) for quota in spent or quotas)


def network_failure(error: Exception) -> Refused | Interrupted:
    """Library texts quote queries, proxy URLs and headers: use classes and the system's words."""
    chain: list[BaseException] = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and inner not in chain:
        chain.append(inner)
    cause = type(error).__name__
    for link in chain:
        if isinstance(link, ssl.SSLCertVerificationError):
            return Refused(f"{cause}: certificate not trusted, {link.verify_message}. {CHECK_CA}")
    if isinstance(error, requests.TooManyRedirects):
        return Refused(f"{cause}: the redirects never end. {CHECK_LOGIN}")
    if isinstance(error, ValueError):
        return Refused(
            f"{cause}: the URL, a redirect or a header is malformed, or not http(s). "
            "Check the URL, the proxy variables and HF_TOKEN."
        )
    for link in reversed(chain):
        if tunnel := re.match(r"Tunnel connection failed: (\d{3})", str(link)):
            cause += f": the proxy answered HTTP {tunnel[1]}"
            if tunnel[1].startswith("4"):
                return Refused(f"{cause}. Check HTTPS_PROXY, and its user and password.")
            return Interrupted(cause)
        if isinstance(link, TimeoutError):
            return Interrupted(f"{cause}: the server went silent")
        if isinstance(link, OSError) and link.strerror:
            return Interrupted(f"{cause}: {link.strerror}")
    if isinstance(error, requests.exceptions.ProxyError):
        return Interrupted(f"{cause}: the proxy did not let the connection through")
    return Interrupted(f"{cause}: the connection broke off")

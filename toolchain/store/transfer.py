"""One HTTP request that extends a partial file, and what to make of its reply."""

import errno
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

import requests
import urllib3

from toolchain import __version__
from toolchain.progress import Update
from toolchain.store import retry_policy
from toolchain.store.credentials import Session
from toolchain.store.partial import Partial
from toolchain.store.retry_policy import Interrupted, Refused

STALL_SECONDS = 20.0
BLOCK = 1 << 20

_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-\d+/(?:(\d+)|\*)")
_WEB_PAGE = re.compile(rb"<(!doctype\s+html|html|head|body)\b", re.IGNORECASE)


@dataclass
class Transfer:
    """Requests to one URL."""

    url: str
    partial: Partial
    folder: Path
    sha256: str | None
    size: int | None
    update: Update
    answered: bool = False
    _use_ranges: bool = True
    _last_close: tuple[int, str] | None = None

    def request(self) -> None:
        """Return once the partial file holds all that the server has, or raise."""
        if self.partial.sha256 == self.sha256:
            return
        headers = {"Accept-Encoding": "identity", "User-Agent": f"ptebuild/{__version__}"}
        # A pinned hash vouches for the joined pieces; without one, the server has to.
        validator = None if self.sha256 else self.partial.validator(self.url)
        if self.partial.size and self._use_ranges and (self.sha256 or validator):
            headers["Range"] = f"bytes={self.partial.size}-"
            if validator:
                headers["If-Range"] = validator
        # A session per request, so that junk after one reply is never read as the next.
        with Session() as session, self._get(session, headers) as response:
            self.answered = True
            status = response.status_code
            if status not in (200, 206) and not (status == 416 and "Range" in headers):
                raise retry_policy.status_failure(response)
            if status != 200 and validator and _validator(response) not in (None, validator):
                self.partial.clear()
                raise Interrupted("the file changed on the server")
            if status != 416:
                self._receive(response, resumed=status == 206 and "Range" in headers)
            elif response.headers.get("Content-Range") not in (
                None,
                f"bytes */{self.partial.size}",
            ):
                self.partial.clear()
                raise Interrupted("the file is shorter than the part already here")

    def _get(self, session: Session, headers: dict[str, str]) -> requests.Response:
        with _network():
            # Always the first URL: the one that it redirects to may work only once.
            return session.get(self.url, headers=headers, stream=True, timeout=STALL_SECONDS)

    def _receive(self, response: requests.Response, *, resumed: bool) -> None:
        position, total = self._extent(response, resumed=resumed)
        blocks = _blocks(response)
        first = next(blocks, b"")
        if position == 0 and self._is_web_page(first, response):
            raise Refused(
                "the server sent a web page, such as a login form, instead of the file"
                f"{retry_policy.redirected(response)}. {retry_policy.CHECK_LOGIN}"
            )
        if total is None:
            total = self.size
        elif self.size not in (None, total):
            raise Refused(
                f"the server has {total} bytes, but the pinned size is {self.size}. "
                + retry_policy.CHECK_PIN
            )
        if not resumed and not self.sha256:
            self.partial.start(self.url, _validator(response))
        self._check_space(total)
        for block in chain([first], blocks):
            if total is not None and position + len(block) > total:
                self.partial.clear()
                kind = "stated" if self.size is None else "pinned"
                raise Refused(
                    f"the body runs past the {kind} size of {total} bytes. {retry_policy.CHECK_PIN}"
                )
            # A reply may begin before the byte that was asked for.
            self.partial.append(block[self.partial.size - position :])
            position += len(block)
            self.update(self.partial.size, total)
        self._check_end(response, position, total)

    def _extent(self, response: requests.Response, *, resumed: bool) -> tuple[int, int | None]:
        """Where in the file this body begins, and the file's length if the reply states it."""
        if response.status_code == 200:
            return 0, response.raw.length_remaining
        match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if not match or int(match[1]) > (self.partial.size if resumed else 0):
            self._use_ranges = False
            raise Interrupted("the server sent the wrong part of the file")
        return int(match[1]), int(match[2]) if match[2] else None

    def _is_web_page(self, head: bytes, response: requests.Response) -> bool:
        if urlsplit(self.url).path.lower().endswith((".html", ".htm")):
            return False
        head = head[:1024].removeprefix(b"\xef\xbb\xbf").lstrip()
        # The header alone proves nothing: many servers call every file text/html.
        labelled = response.headers.get("Content-Type", "").lower().startswith("text/html")
        return bool(_WEB_PAGE.match(head)) or (labelled and head[:1] == b"<" and b"\0" not in head)

    def _check_space(self, total: int | None) -> None:
        # Stopping now spares whatever else writes to this disk.
        needed = (total or 0) - self.partial.size
        disk = shutil.disk_usage(self.folder)
        if disk.total and needed > disk.free:  # some network mounts report zeros
            raise OSError(errno.ENOSPC, f"{needed} more bytes are needed, {disk.free} are free")

    def _check_end(self, response: requests.Response, position: int, total: int | None) -> None:
        if position == total or self.partial.sha256 == self.sha256:
            return
        if response.status_code == 200 and response.raw.chunked:
            return  # the last chunk arrived, or urllib3 would have raised
        if total is None:
            # Only the closed connection marks the end, and a drop looks the same. Ask again:
            # a server with ranges answers 416, and one without sends the same bytes.
            previous, self._last_close = self._last_close, (position, self.partial.sha256)
            if previous == self._last_close and response.status_code == 200:
                return
        raise Interrupted(f"the reply ended after {position} bytes")


@contextmanager
def _network() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        # Not chained: a traceback would print the library's text, and a credential with it.
        raise retry_policy.network_failure(error) from None


def _blocks(response: requests.Response) -> Iterator[bytes]:
    with _network():
        # read1 hands over what has arrived, where read would lose it to a stall.
        while block := response.raw.read1(BLOCK, decode_content=False):
            yield block


def _validator(response: requests.Response) -> str | None:
    etag = response.headers.get("ETag")
    return etag if etag and not etag.startswith("W/") else response.headers.get("Last-Modified")

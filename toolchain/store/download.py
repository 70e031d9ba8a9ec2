"""Fetch a file into a folder under its hash: mirrors, retries, and one download per cache."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock
import tenacity

from toolchain.errors import SourceError
from toolchain.progress import Progress
from toolchain.recipe.urls import public_url
from toolchain.store import hub
from toolchain.store.disk import disk_problem
from toolchain.store.hashing import sha256_of
from toolchain.store.partial import Partial, digest_of
from toolchain.store.retry_policy import CHECK_PIN, Interrupted, Refused
from toolchain.store.transfer import Transfer

ATTEMPTS = 7
"""Requests in a row that may bring nothing new."""
ATTEMPTS_UNANSWERED = 3
"""The same for a URL that has never answered, so that a dead mirror costs little."""
BACKOFF_SECONDS = 0.5


class _WrongHash(Refused):
    pass


def download(
    urls: Sequence[str],
    folder: Path,
    *,
    sha256: str | None,
    size: int | None,
    label: str,
    progress: Progress,
) -> Path:
    """Return `folder / <sha256 of the content>`, from the first of `urls` that gives it."""
    stem = folder / "partial" / (sha256 or f"url-{digest_of(*urls)}")
    part, origin, receipt = (stem.with_suffix(end) for end in (".part", ".origin", ".done"))
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        earlier = _read(receipt)
        with _locked(stem.with_suffix(".lock"), label, progress):
            # Without a pin, a new receipt tells what the build that we waited for received.
            latest = _read(receipt)
            known = sha256 or (latest.partition(" ")[0] if latest != earlier else None)
            if known and (folder / known).exists():
                return folder / known
            with progress.step(label, "bytes") as update, part.open("a+b") as file:
                partial = Partial(file, origin)
                update(partial.size, size)
                asked = map(hub.through_endpoint, urls)
                mirrors = [Transfer(url, partial, folder, sha256, size, update) for url in asked]
                _try_mirrors(mirrors, label, progress)
            origin.unlink(missing_ok=True)
            result = _store(part, folder / partial.sha256)
            if not sha256:
                receipt.write_text(f"{result.name} {uuid.uuid4()}", "latin-1")
            return result
    except OSError as error:
        raise SourceError(
            f"{label} failed: {', '.join(map(public_url, urls))}: " + disk_problem(error, folder)
        ) from error


def _store(part: Path, place: Path) -> Path:
    """An intact copy stays, since a build that is reading it would take a new one for a change."""
    with filelock.FileLock(part.with_name("storing.lock")):
        if place.is_file() and sha256_of(place) == place.name:
            part.unlink()
            return place
        return part.replace(place)


def _read(receipt: Path) -> str:
    return receipt.read_text("latin-1") if receipt.exists() else ""


@contextmanager
def _locked(path: Path, label: str, progress: Progress) -> Iterator[None]:
    lock = filelock.FileLock(path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.note(f"{label}: waiting for another build that is fetching the same file")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _try_mirrors(mirrors: Sequence[Transfer], label: str, progress: Progress) -> None:
    problems: list[str] = []
    for mirror in mirrors:
        if problems:
            progress.note(f"{problems[-1]}\nTrying {public_url(mirror.url)}")
        try:
            # Damage on the way, or in a part kept from before, is worth one more pass.
            tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(_WrongHash),
                stop=tenacity.stop_after_attempt(2),
                before_sleep=lambda _: progress.note(f"{label}: wrong hash, fetching it again"),
                reraise=True,
            )(_fetch_verified, mirror, label, progress)
        except Refused as refusal:
            problems.append(f"{public_url(mirror.url)}: {refusal}")
        else:
            return
    raise SourceError("\n  ".join([f"{label} failed:", *problems]))


def _fetch_verified(transfer: Transfer, label: str, progress: Progress) -> None:
    if file := hub.file_behind_page(transfer.url):
        raise Refused(f"a /blob/ URL is the Hub's page about a file. For the file, write {file}")
    budget = _Budget(transfer, label, progress)
    try:
        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Interrupted),
            after=budget.count,
            stop=budget.spent,
            wait=budget.pause,
            before_sleep=budget.announce,
            reraise=True,
        )(transfer.request)
    except Interrupted as failure:
        raise Refused(
            f"{failure}; gave up after {budget.fruitless} tries without progress. "
            "Check the network and the proxy variables, and run again to resume."
        ) from None
    partial = transfer.partial
    sha256, size = partial.sha256, partial.size
    if transfer.sha256 not in (None, sha256):
        partial.clear()
        raise _WrongHash(
            "the content is wrong, twice in a row.\n"
            f"    expected sha256 {transfer.sha256}\n"
            f"    received sha256 {sha256} ({size} bytes)\n    {CHECK_PIN}"
        )
    if transfer.size not in (None, size):
        partial.clear()
        raise Refused(
            f"the file has {size} bytes, but the pinned size is {transfer.size}. {CHECK_PIN}"
        )
    if size == 0 and transfer.sha256 is None and transfer.size is None:
        partial.clear()
        raise Refused(
            "the server sent an empty file. Check the URL and the proxy. "
            f"If the file is meant to be empty, pin it with `sha256: {sha256}`."
        )


class _Budget:
    """Counts the failures since the download last got further than ever before."""

    def __init__(self, transfer: Transfer, label: str, progress: Progress) -> None:
        self._transfer = transfer
        self._label = label
        self._progress = progress
        # Not the size of a part kept from before: the server may make us drop that.
        self._furthest = 0
        self._kept = transfer.partial.size
        self._failure = Interrupted("")
        self.fruitless = 0

    def count(self, state: tenacity.RetryCallState) -> None:
        failure = state.outcome and state.outcome.exception()
        assert isinstance(failure, Interrupted)
        self._failure = failure
        size = self._transfer.partial.size
        if size > self._furthest and size != self._kept:
            self._furthest, self.fruitless = size, 0
        else:
            self.fruitless += 1

    def spent(self, state: tenacity.RetryCallState) -> bool:
        return self.fruitless >= (ATTEMPTS if self._transfer.answered else ATTEMPTS_UNANSWERED)

    def pause(self, state: tenacity.RetryCallState) -> float:
        backoff = BACKOFF_SECONDS * 2.0 ** (self.fruitless - 1) if self.fruitless else 0.0
        return max(backoff, self._failure.wait)

    def announce(self, state: tenacity.RetryCallState) -> None:
        if pause := state.upcoming_sleep:
            self._progress.note(f"{self._label}: {self._failure}; trying again in {pause:.3g} s")

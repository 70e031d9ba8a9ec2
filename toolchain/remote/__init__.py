"""Building on another machine over SSH. The *near* end has the user, and the *far* end builds."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolchain.remote.client import Remote


@contextmanager
def remote_or_none(destination: str | None) -> "Iterator[Remote | None]":
    if not destination:
        yield None
        return
    from toolchain.remote.client import Remote

    with closing(Remote(destination)) as remote:
        yield remote

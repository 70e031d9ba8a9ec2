"""Unpack an archive into a new folder, and let nothing out of it."""

import errno
import os
import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path, PurePath

from toolchain.errors import SourceError
from toolchain.progress import Progress
from toolchain.store.archives import DAMAGE, Member, Unacceptable, is_archive, members
from toolchain.store.disk import disk_problem

__all__ = ["is_archive", "unpack"]

MAX_BYTES = 200 * 10**9
MAX_MEMBERS = 2_000_000
_MAX_LINK_HOPS = 40  # as many as Linux follows

_REPACK = "Pack the files again, or unpack them yourself and give the folder as a `path` source."
_BAD_NAME = {errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EILSEQ}


def unpack(
    archive: Path,
    destination: Path,
    *,
    label: str,
    progress: Progress,
    keep: Callable[[str], bool] | None = None,
) -> None:
    """Create `destination` from `archive`; a failure leaves none.

    `keep` is asked about each member, named as in `a/b`: no leading `./`, no trailing slash.
    """
    try:
        with ExitStack() as undo:
            destination.mkdir(parents=True)
            undo.callback(shutil.rmtree, destination)
            _extract(archive, _Tree(destination), label, progress, keep)
            undo.pop_all()
    except (Unacceptable, NotImplementedError) as error:
        raise SourceError(f"{label} failed: {error}. {_REPACK}") from error
    except (*DAMAGE, OSError) as error:
        # EINVAL is a seek to where a damaged zip says that a member is.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            problem = disk_problem(error, destination.parent)
        else:
            problem = (
                f"it is damaged, cut short, or not a tar or zip ({type(error).__name__}: {error}). "
                "Get a fresh copy, and pin that one."
            )
        raise SourceError(f"{label} failed: {problem}") from error


def _extract(
    archive: Path,
    tree: "_Tree",
    label: str,
    progress: Progress,
    keep: Callable[[str], bool] | None,
) -> None:
    total = archive.stat().st_size
    size = 0
    with (
        progress.step(label, "bytes") as update,
        archive.open("rb") as file,
        closing(members(file)) as listing,
    ):
        for count, member in enumerate(listing, 1):
            if count > MAX_MEMBERS:
                raise Unacceptable(f"it has more than the limit of {MAX_MEMBERS:,} members")
            # Neither reader gives more than a member's stated size.
            size += max(member.size, 0)
            if size > MAX_BYTES:
                raise Unacceptable(f"it unpacks to more than the limit of {MAX_BYTES:,} bytes")
            name = _inside(member.name)
            if name and (keep is None or keep(name)):
                try:
                    tree.add(name, member)
                except OSError as error:
                    if error.errno not in _BAD_NAME:
                        raise
                    raise Unacceptable(
                        f"{name!r} clashes with another member, or is no valid name on this disk "
                        f"({type(error).__name__}: {error.strerror})"
                    ) from error
            update(file.tell(), total)
        tree.add_symlinks()
        update(total, total)


def _is_absolute(name: str) -> bool:
    return bool(PurePath(name).anchor or re.match(r"[A-Za-z]:[/\\]", name))


def _inside(name: str) -> str:
    parts = PurePath(name).parts
    # Windows reads a drive in any part as a new start.
    if _is_absolute(name) or any(part == ".." or PurePath(part).anchor for part in parts):
        raise Unacceptable(f"{name!r} points outside the folder")
    return "/".join(parts)


class _Tree:
    """Symlinks are made last, so that nothing is ever written through one."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._files: set[str] = set()
        self._symlinks: dict[str, str] = {}

    def add(self, name: str, member: Member) -> None:
        path = self._root / name
        if member.kind == "device":
            raise Unacceptable(f"{name!r} is a device or a pipe")
        if member.kind == "folder":
            path.mkdir(parents=True, exist_ok=True)
            return
        original = _inside(member.target) if member.kind == "hardlink" else None
        if original == name:
            return  # tar was given this file twice
        path.parent.mkdir(parents=True, exist_ok=True)
        # A later member of the same name wins, as after `tar --append`.
        self._symlinks.pop(name, None)
        if name in self._files:
            self._files.remove(name)
            path.unlink()
        if member.kind == "symlink":
            self._symlinks[name] = member.target
        elif original in self._symlinks:
            self._symlinks[name] = self._symlinks[original]
        elif original in self._files:
            path.hardlink_to(self._root / original)
            self._files.add(name)
        else:
            _write(path, member)
            self._files.add(name)

    def add_symlinks(self) -> None:
        for name, target in self._symlinks.items():
            path = self._root / name
            if os.path.lexists(path):
                raise Unacceptable(f"{name!r} is both a link and a folder or file")
            if not target:
                raise Unacceptable(f"the link {name!r} has no target")
            path.symlink_to(target)
        # Only now: a later link can change where an earlier one leads.
        for name in self._symlinks:
            self._check_link(name)

    def _check_link(self, name: str) -> None:
        # Not realpath: it accepts a way out and back in, which a rename of the root turns into
        # a way out.
        here: list[str] = []
        ahead = name.split("/")
        hops = 0
        outside = Unacceptable(f"the link {name!r} points outside the folder")
        while ahead:
            part = ahead.pop(0)
            path = self._root.joinpath(*here, part)
            if part == "..":
                if not here:
                    raise outside
                here.pop()
            elif os.path.islink(path):  # noqa: PTH114 (Path.is_symlink raises on a long name)
                target = path.readlink()
                if _is_absolute(str(target)):
                    raise outside
                hops += 1
                if hops > _MAX_LINK_HOPS:
                    raise Unacceptable(f"the link {name!r} leads in a circle")
                ahead[:0] = target.parts
            else:
                here.append(part)


def _write(path: Path, member: Member) -> None:
    mode = 0o755 if member.executable else 0o644
    with (
        member.open() as content,
        open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
    ):
        shutil.copyfileobj(content, file)

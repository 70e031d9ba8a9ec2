"""A file that is still arriving, with the hash of what it holds so far."""

import hashlib
from io import BufferedRandom
from pathlib import Path


class Partial:
    def __init__(self, file: BufferedRandom, origin: Path) -> None:
        """`file` is open for reading and appending; `origin` records where its bytes came from."""
        self._file = file
        self._origin = origin
        file.seek(0)
        self._hash = hashlib.file_digest(file, "sha256")
        self.size = file.tell()

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()  # a kill must not lose what has already crossed the wire
        self._hash.update(data)
        self.size += len(data)

    def clear(self) -> None:
        self._file.seek(0)
        self._file.truncate()
        self._origin.unlink(missing_ok=True)
        self._hash = hashlib.sha256()
        self.size = 0

    def start(self, url: str, validator: str | None) -> None:
        """Begin again, with the version of `url` that this ETag or date identifies."""
        self.clear()
        if validator:
            self._origin.write_text(f"{digest_of(url)} {validator}", "latin-1")

    def validator(self, url: str) -> str | None:
        """The ETag or date under which `url` sent these bytes. Another mirror's means nothing."""
        if not self._origin.exists():
            return None
        source, _, validator = self._origin.read_text("latin-1").partition(" ")
        return validator if source == digest_of(url) and validator else None


def digest_of(*urls: str) -> str:
    """Stands for URLs on disk, since they may hold credentials."""
    return hashlib.sha256("\n".join(urls).encode()).hexdigest()

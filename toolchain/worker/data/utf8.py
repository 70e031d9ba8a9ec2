"""Reads a file that has to be UTF-8 text."""

from toolchain.worker.core.errors import InputError
from toolchain.worker.data.listing import File


def read_utf8(file: File, save_as: str) -> str:
    """`save_as` is what the program that wrote the file calls this encoding."""
    try:
        return file.path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{file.id}, line {line}: byte {error.object[error.start]:#04x} is not UTF-8 text. "
            f'Save the file as "{save_as}".'
        ) from error

"""Reads Parquet files, and the names of classes that the Hub's data sets store in them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from toolchain.worker.data.decoding import decoding
from toolchain.worker.data.listing import File
from toolchain.worker.data.readers import reader_of

NO_CLASS = "-1"  # in a column of classes, as in GLUE's test sets
_ADVICE = "Replace it with a whole Parquet file. If it is a Git LFS pointer, run `git lfs pull`."


def is_parquet(file: File) -> bool:
    return file.id.lower().endswith(".parquet")


def column_names(file: File) -> list[str]:
    with _opened(file) as reader:
        return list(reader.schema.names)


def rows(file: File) -> Iterator[dict[str, Any]]:
    with _opened(file) as reader:
        for batch in reader:
            names = batch.schema.names
            columns = [batch.column(at).to_pylist() for at in range(len(names))]
            yield from (dict(zip(names, it, strict=True)) for it in zip(*columns, strict=True))


def stored_classes(file: File) -> dict[str, list[str]]:
    """For each column of classes, or of lists of them, what its numbers stand for."""
    with _opened(file) as reader:
        stored = reader.schema.metadata.get(b"huggingface", b"{}")
    found = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for column, feature in json.loads(stored)["info"]["features"].items():
            own = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if own.get("_type") == "ClassLabel":
                found[column] = [str(it) for it in own["names"]]
    return found


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    library = reader_of(file, "arro3.io", "arro3-io")
    with decoding(file.id, _ADVICE), file.path.open("rb") as stream:
        try:
            yield library.read_parquet(stream)
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # which cannot be imported
                raise
            raise ValueError(str(error).rpartition("value: ")[2]) from error

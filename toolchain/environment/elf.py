"""Writing tiny x86-64 programs and libraries, so that the host needs no compiler."""

import struct
from collections.abc import Mapping

_PAGE = 4096
_MOVABLE, _X86_64 = 3, 62
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_READ_RUN, _READ_WRITE = 5, 6
_GLOBAL_VARIABLE, _GLOBAL_FUNCTION = 0x11, 0x12
_TAGS = {
    "hash": 4,
    "names": 5,
    "symbols": 6,
    "size of names": 10,
    "size of a symbol": 11,
    "soname": 14,
    "versions of symbols": 0x6FFFFFF0,
    "versions": 0x6FFFFFFC,
    "count of versions": 0x6FFFFFFD,
}
_HEADER, _SEGMENT, _SYMBOL, _VERSION = map(
    struct.Struct, ("<16sHHIQQQIHHHHHH", "<IIQQQQQQ", "<IBBHQQ", "<HHHHIIIII")
)


def number(value: int) -> str:
    """An instruction's 32-bit operand, in hex."""
    return value.to_bytes(4, "little").hex()


def program(code: bytes) -> bytes:
    start = _HEADER.size + 2 * _SEGMENT.size
    size = start + len(code)
    segments = [_segment(_LOAD, _READ_RUN, 0, size, size), _segment(_STACK, _READ_WRITE, 0, 0, 0)]
    return _header(start, len(segments)) + b"".join(segments) + code


def library(
    soname: str, version: str | None, functions: Mapping[str, bytes], variables: Mapping[str, int]
) -> bytes:
    """`functions` maps names to machine code, and `variables` to sizes. Those start as zeros."""
    exported, versions = [*functions, *variables], [soname, version or soname]
    names, name_at = bytearray(1), {}
    for name in dict.fromkeys([*versions, *exported]):
        name_at[name] = len(names)
        names += name.encode() + b"\0"
    body = bytearray(_HEADER.size + 4 * _SEGMENT.size)

    def add(content: bytes, alignment: int = 16) -> int:
        body.extend(bytes(-len(body) % alignment))
        body.extend(content)
        return len(body) - len(content)

    places = {name: (_GLOBAL_FUNCTION, add(code), len(code)) for name, code in functions.items()}
    values = {
        "names": add(bytes(names)),
        "size of names": len(names),
        "soname": name_at[soname],
        "hash": add(_hash_table(exported)),
        "versions": add(_versions(versions, name_at)),
        "count of versions": len(versions),
        "versions of symbols": add(b"\0\0" + b"\2\0" * len(exported)),
        "symbols": add(bytes(_SYMBOL.size * (1 + len(exported)))),
        "size of a symbol": _SYMBOL.size,
    }
    table = b"".join(struct.pack("<QQ", _TAGS[tag], it) for tag, it in values.items()) + bytes(16)
    writable = add(table, _PAGE)
    end = len(body)
    for name, size in variables.items():
        end += -end % 64
        places[name], end = (_GLOBAL_VARIABLE, end, size), end + size
    for index, name in enumerate(exported, 1):
        kind, address, size = places[name]
        at = values["symbols"] + index * _SYMBOL.size
        _SYMBOL.pack_into(body, at, name_at[name], kind, 0, 1, address, size)
    head = _header(0, 4) + b"".join(
        [
            _segment(_LOAD, _READ_RUN, 0, writable, writable),
            _segment(_LOAD, _READ_WRITE, writable, len(table), end - writable),
            _segment(_DYNAMIC, _READ_WRITE, writable, len(table), len(table)),
            _segment(_STACK, _READ_WRITE, 0, 0, 0),
        ]
    )
    return head + body[len(head) :]


def _header(entry: int, segments: int) -> bytes:
    sizes = (_HEADER.size, _SEGMENT.size, segments, 64, 0, 0)
    return _HEADER.pack(b"\x7fELF\2\1\1", _MOVABLE, _X86_64, 1, entry, _HEADER.size, 0, 0, *sizes)


def _segment(kind: int, access: int, start: int, in_file: int, in_memory: int) -> bytes:
    return _SEGMENT.pack(kind, access, start, start, start, in_file, in_memory, _PAGE)


def _versions(versions: list[str], name_at: dict[str, int]) -> bytes:
    """The first names the file itself."""
    rows = []
    for index, name in enumerate(versions, 1):
        to_next = _VERSION.size if index < len(versions) else 0
        rows.append(
            _VERSION.pack(1, index == 1, index, 1, _hash(name), 20, to_next, name_at[name], 0)
        )
    return b"".join(rows)


def _hash_table(names: list[str]) -> bytes:
    buckets, chain = [0] * (len(names) + 1), [0]
    for index, name in enumerate(names, 1):
        bucket = _hash(name) % len(buckets)
        chain.append(buckets[bucket])
        buckets[bucket] = index
    words = [len(buckets), len(chain), *buckets, *chain]
    return struct.pack(f"<{len(words)}I", *words)


def _hash(name: str) -> int:
    """As the System V ABI defines it."""
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ (value >> 24) & 0xF0) & 0x0FFFFFFF
    return value

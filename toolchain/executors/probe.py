"""Trying the engine with a tiny container, confined as the worker's is, before any install."""

import os
import struct
from collections.abc import Collection
from pathlib import Path

import docker
from docker.errors import DockerException

from toolchain.environment import elf
from toolchain.environment.image import layer_of_a_program
from toolchain.executors.engine import Traits, confinement
from toolchain.executors.images import add_image, find_image
from toolchain.protocol import digest
from toolchain.store.cache import Cache

# `probe OUT PATH...` opens each path, and writes statfs() of its own disk to OUT.
_INSTRUCTIONS = [
    "48 8d 5c 24 10",  # lea rbx, [argv[1]]
    "48 83 c3 08  48 8b 3b  48 85 ff  74 12",  # next: rdi = *++rbx; after the last, go to report
    "be 00080000  b8 02000000  0f05",  # open(rdi, O_NONBLOCK)
    "85 c0  79 e4  eb 43",  # on success go to next, else to end
    "48 8b 7c 24 08  48 8d 74 24 80  b8 89000000  0f05",  # report: statfs(argv[0], buffer)
    "85 c0  78 2e",  # on failure go to end
    "48 8b 7c 24 10  be a4010000  b8 55000000  0f05",  # creat(argv[1], 0644)
    "85 c0  78 19",  # on failure go to end
    "89 c7  48 8d 74 24 80  ba 78000000  b8 01000000  0f05",  # write(it, buffer, 120)
    "85 c0  78 02  31 c0",  # on success, errno is 0
    "f7 d8  89 c7  b8 e7000000  0f05",  # end: exit_group(errno)
]


def probe(
    engine: docker.APIClient, traits: Traits, cache: Cache, readable: Collection[Path]
) -> int | None:
    """Returns the free bytes on the engine's disk, where it tells them."""
    program = elf.program(bytes.fromhex(" ".join(_INSTRUCTIONS)))
    name = digest(program.hex())
    with cache.scratch() as work, confinement(engine, traits, work, readable) as options:
        if not (image := find_image(engine, name)):
            (work / "probe").write_bytes(program)
            image = add_image(engine, traits, name, layer_of_a_program(work / "probe"))
        report = work / "report"
        command = ["/probe", str(report), *map(str, readable)]
        container = engine.create_container(image, command, **options)
        engine.start(container)
        if status := engine.wait(container)["StatusCode"]:
            raise DockerException(
                "a test container could not start, write to the cache or read the sources "
                f"(status {status}: {os.strerror(status)})"
            )
        if not report.exists():
            raise DockerException(f"the engine sees another folder at {cache.root}")
        if report.stat().st_uid != work.stat().st_uid:
            raise DockerException("what a container writes would belong to another user")
        _, block_size, blocks, _, available = struct.unpack_from("<5q", report.read_bytes())
        return block_size * available if blocks else None

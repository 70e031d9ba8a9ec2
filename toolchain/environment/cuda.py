"""Stand-ins for the CUDA libraries, which PyPI's torch links against and no build calls.

`images/torch-*.json` lists them for each tested wheel of torch, and `make relock` writes those.
"""

from functools import cache
from pathlib import Path

from pydantic import BaseModel

from toolchain.environment import elf
from toolchain.protocol import CUDA_CALLED_STATUS, HOW_TO_GET_CUDA
from toolchain.recipe.lock import Environment
from toolchain.recipe.shipped import IMAGES


class Library(BaseModel):
    version: str | None
    functions: list[str]
    answers: dict[str, int]  # functions that only report a version, which scripts like to log
    variables: dict[str, int]  # by size


class StandIns(BaseModel):
    torch: list[str]  # the wheel's hashes
    wheels: list[str]  # which they replace
    folder: str  # where torch looks, in site-packages
    libraries: dict[str, Library]

    def files(self) -> dict[str, bytes]:
        return {f"{self.folder}/{name}": _file(name, it) for name, it in self.libraries.items()}

    def write_into(self, site_packages: Path) -> None:
        for name, content in self.files().items():
            (site_packages / name).write_bytes(content)


def stand_ins_for(environment: Environment) -> StandIns | None:
    torch = [wheel.sha256 for wheel in environment.wheels if wheel.name == "torch"]
    return next((it for it in _tested() if it.torch in torch), None)


@cache
def _tested() -> list[StandIns]:
    return [StandIns.model_validate_json(it.read_bytes()) for it in IMAGES.glob("torch-*.json")]


def _file(soname: str, library: Library) -> bytes:
    functions = {name: _refusal(f"{name} of {soname}") for name in library.functions}
    for name, answer in library.answers.items():
        functions[name] = bytes.fromhex(f"b8 {elf.number(answer)} c3")  # mov eax, answer; ret
    if version := library.answers.get("cudnnGetVersion"):
        parts = map(elf.number, (version // 10_000, version // 100 % 100, version % 100))
        # *out = parts[which], which follow this code; return 0
        lookup = "48 8d 05 0a000000  89 ff  8b 04 b8  89 06  31 c0  c3"
        functions["cudnnGetProperty"] = bytes.fromhex(" ".join([lookup, *parts]))
    return elf.library(soname, library.version, functions, library.variables)


def _refusal(what: str) -> bytes:
    message = f"{what} was called. {HOW_TO_GET_CUDA}\n".encode()
    instructions = [
        "48 8d 35 32000000",  # lea rsi, [the message, which follows this code]
        f"ba {elf.number(len(message))} bf 02000000 b8 01000000 0f05",  # write(2, rsi, length)
        "b8 ba000000 0f05 89 c7",  # edi = gettid()
        # The worker answers this signal by saving its Python stack.
        "be 0a000000 b8 c8000000 0f05",  # tkill(edi, SIGUSR1)
        f"bf {elf.number(CUDA_CALLED_STATUS)} b8 e7000000 0f05",  # exit_group(status)
    ]
    return bytes.fromhex(" ".join(instructions)) + message

"""Pin anew all that install.sh installs. Run it as `make relock-action`."""

import tempfile
import tomllib
from pathlib import Path

from toolchain.store.uv import run_uv

ACTION = Path(__file__).resolve().parent
HEADER = "# What install.sh installs, for every Python. `make relock-action` writes this file.\n"


def pins(scratch: Path) -> str:
    settings = tomllib.loads((ACTION.parent / "pyproject.toml").read_text("utf-8"))
    project, listing = settings["project"], scratch / "requirements.in"
    listing.write_text("\n".join(settings["build-system"]["requires"] + project["dependencies"]))
    pythons = ["--universal", "--python-version", project["requires-python"].removeprefix(">=")]
    form = ["--generate-hashes", "--only-binary=:all:", "--no-header", "--no-annotate"]
    output = scratch / "requirements.txt"
    run_uv(["compile", listing, *pythons, *form, "-o", output], scratch, "pin the action")
    return output.read_text("utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (ACTION / "requirements.txt").write_text(HEADER + pins(Path(folder)), "utf-8")

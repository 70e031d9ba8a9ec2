"""Debian 12's packages, unpacked into a folder and not installed."""

import shutil
import subprocess


def unpack(wanted, folder, architecture="amd64"):
    """Through the machine's own mirror, with lists of its own, so the system's stay as they are."""
    listed = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirror = subprocess.check_output([*listed, "Release: bookworm"], text=True).split()[0]
    state = folder / "apt"
    (state / "lists/partial").mkdir(parents=True)
    suites = ("bookworm", "bookworm-backports")
    (state / "sources.list").write_text("".join(f"deb {mirror} {it} main\n" for it in suites))
    options = {"Etc::sourcelist": state / "sources.list", "Etc::sourceparts": "-"}
    options |= {"State::lists": state / "lists", "Cache": state}
    apt = ["apt-get", "-qq", *(f"-oDir::{key}={value}" for key, value in options.items())]
    apt += [f"-oAPT::{it}={architecture}" for it in ("Architecture", "Architectures")]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "download", *wanted], cwd=state, check=True)
    for package in state.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, folder], check=True)
    shutil.rmtree(state)

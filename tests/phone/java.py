"""Compiles the kit in the folder `app`, with stand-ins for Android's classes."""

import subprocess
from pathlib import Path


def compile_kit(folder, *more):
    sources = [*folder.glob("app/*.java"), *Path(__file__).with_name("android").glob("*.java")]
    strict = ["--release", "8", "-Xlint:all,-options", "-Werror", "-encoding", "ascii"]
    subprocess.run(["javac", *strict, "-d", folder / "classes", *sources, *more], check=True)

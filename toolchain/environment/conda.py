"""Python and glibc from conda-forge, through py-rattler and the user's settings for it."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from toolchain.errors import SourceError
from toolchain.recipe.lock import CondaPackage
from toolchain.recipe.urls import without_credentials

if TYPE_CHECKING:
    import rattler

CHANNEL = "conda-forge"
# The oldest host that can install the prefix. The worker itself runs on the locked glibc.
_HOST = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}


def solve_conda(specs: Sequence[str], scratch: Path) -> list[CondaPackage]:
    import rattler

    host = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in _HOST.items()
    ]
    with _explained(f"find {specs[0]}"):
        gateway = rattler.Gateway(cache_dir=scratch / "repodata", client=_client())
        records = asyncio.run(
            rattler.solve(
                [CHANNEL], specs, gateway, platforms=["linux-64", "noarch"], virtual_packages=host
            )
        )
    packages = [
        CondaPackage(
            name=record.name.normalized,
            version=str(record.version),
            build=str(record.build),
            subdir=str(record.subdir),
            file=record.file_name,
            sha256=(record.sha256 or b"").hex(),
            license=record.license,
        )
        for record in records
    ]
    return sorted(packages, key=lambda package: package.name)


def install_conda(packages: Sequence[CondaPackage], prefix: Path, home: str, scratch: Path) -> None:
    """Install into `prefix`, writing `home` wherever a file states its own location."""
    import rattler

    channel = rattler.Channel(CHANNEL).base_url
    records = [
        rattler.RepoDataRecord(
            rattler.PackageRecord(
                package.name,
                package.version,
                rattler.BuildString(package.build),
                0,
                package.subdir,
                sha256=bytes.fromhex(package.sha256),
            ),
            package.file,
            f"{channel}{package.subdir}/{package.file}",
            channel,
        )
        for package in packages
    ]
    with _explained("install Python and glibc"):
        asyncio.run(
            rattler.install(
                records,
                prefix,
                cache_dir=scratch / "conda",
                alternative_target_prefix=home,
                execute_link_scripts=False,
                show_progress=False,
                client=_client(),
            )
        )


def _client() -> "rattler.Client":
    import rattler

    return rattler.Client.from_config(rattler.Config.load_from_default_locations("ptebuild"))


@contextmanager
def _explained(purpose: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # py-rattler's errors share no base class
        said = without_credentials(str(error))
        raise SourceError(
            f"Could not {purpose} from {CHANNEL}: {type(error).__name__}: {said}\n"
            "Check the network and the proxy settings, then try again."
        ) from error

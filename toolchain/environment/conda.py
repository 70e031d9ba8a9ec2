"""Python and glibc from conda-forge, through py-rattler and the user's settings for it."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

from toolchain.environment.silence import folder_size, unless_silent
from toolchain.errors import SourceError
from toolchain.recipe.lock import CondaPackage
from toolchain.recipe.urls import without_credentials
from toolchain.store.certificates import CHECK_CA, rustls_variables

if TYPE_CHECKING:
    import rattler

CHANNEL = "conda-forge"
SILENCE_SECONDS = 120.0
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
    repodata = scratch / "repodata"
    with _explained(f"find {specs[0]}"):
        gateway = rattler.Gateway(cache_dir=repodata, client=_client())
        solving = rattler.solve(
            [CHANNEL], specs, gateway, platforms=["linux-64", "noarch"], virtual_packages=host
        )
        # The solver reports no progress, but stores what it receives.
        records = asyncio.run(
            unless_silent(solving, lambda: folder_size(repodata), SILENCE_SECONDS)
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
    activity = _Activity()
    with _explained("install Python and glibc"):
        installing = rattler.install(
            records,
            prefix,
            cache_dir=scratch / "conda",
            alternative_target_prefix=home,
            execute_link_scripts=False,
            client=_client(),
            reporter=cast("rattler.InstallerReporter", activity),
        )
        asyncio.run(unless_silent(installing, lambda: activity.events, SILENCE_SECONDS))


class _Activity:
    """py-rattler calls those methods of a reporter that it has."""

    events = 0

    def on_download_progress(self, download: int, received: int, total: int | None) -> None:
        self.events += 1

    def on_link_complete(self, package: int) -> None:
        self.events += 1


def _client() -> "rattler.Client":
    import rattler

    config = rattler.Config.load_from_default_locations("ptebuild")
    # A client takes its certificates from the environment alone, at the moment that it is made.
    with rustls_variables() as trust, _in_environment(trust):
        # Its `timeout` is no use: that bounds a whole download, and would cut a slow one.
        return rattler.Client.from_config(config)


@contextmanager
def _in_environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _explained(purpose: str) -> Iterator[None]:
    try:
        yield
    except SourceError:
        raise
    except Exception as error:  # py-rattler's errors share no base class
        said = without_credentials(str(error))
        raise SourceError(
            f"Could not {purpose} from {CHANNEL}: {type(error).__name__}: {said}\n"
            "Check the network, the proxy settings and any mirror in py-rattler's config.toml, "
            f"then try again.{f' {CHECK_CA}' if 'certificate' in said else ''}"
        ) from error

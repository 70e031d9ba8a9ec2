"""One set of CA certificates for requests, uv and py-rattler, which each read other settings."""

import os
import re
import ssl
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from toolchain.errors import SourceError
from toolchain.store.pip_settings import pip_setting

_RUSTLS_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", *_RUSTLS_VARIABLES)
CHECK_CA = "Set SSL_CERT_FILE to a PEM file of the CA certificates that your network needs."

_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----[^-]+-----END \1-----")


@contextmanager
def ca_bundle(replacing: Sequence[str] = CA_VARIABLES) -> Iterator[str | None]:
    """A file of all the certificates that the user names, or None to keep a client's own.

    A setting made for another tool may cover that tool's servers alone, so the usual authorities
    stay unless one of the variables in `replacing` is set.
    """
    certificates = [*_named_by_variables(), *_named_for_pip()]
    if not certificates:
        yield None
        return
    if not any(map(os.environ.get, replacing)):
        certificates += _usual()
    with tempfile.NamedTemporaryFile(prefix="ptebuild-ca-", suffix=".pem") as bundle:
        bundle.write(b"\n".join([*dict.fromkeys(certificates), b""]))
        bundle.flush()
        yield bundle.name


@contextmanager
def rustls_variables() -> Iterator[dict[str, str]]:
    """The variables that make uv and py-rattler trust `ca_bundle`."""
    with ca_bundle(_RUSTLS_VARIABLES) as bundle:
        yield {"SSL_CERT_FILE": bundle} if bundle else {}


def _named_by_variables() -> list[bytes]:
    named = {name: os.environ[name] for name in CA_VARIABLES if os.environ.get(name)}
    found = [it for name, places in named.items() for it in _read_all(places, name)]
    if named and not found:
        raise _none_at(*next((places, name) for name, places in named.items()))
    return found


def _named_for_pip() -> list[bytes]:
    if place := os.environ.get("PIP_CERT"):
        origin = "PIP_CERT"
    elif setting := pip_setting("cert"):
        place, origin = setting.value, setting.origin
    else:
        return []
    return _read(os.path.expanduser(place), origin)  # noqa: PTH111 (pathlib's fails without a home)


def _usual() -> list[bytes]:
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    files = filter(None, (DEFAULT_CA_BUNDLE_PATH, ssl.get_default_verify_paths().cafile))
    return [it for file in files for it in _in_file(Path(file))]


def _read_all(places: str, variable: str) -> list[bytes]:
    if variable != "SSL_CERT_DIR":
        return _read(places, variable)
    # A search path, in which OpenSSL too passes over a folder that is not there.
    folders = (it for it in places.split(os.pathsep) if it and Path(it).exists())
    return [it for folder in folders for it in _read(folder, variable)]


def _read(place: str, origin: str) -> list[bytes]:
    path = Path(place)
    try:
        if path.is_dir():
            files = (it for it in sorted(path.iterdir()) if os.access(it, os.R_OK) and it.is_file())
            return [it for file in files for it in _in_file(file)]
        if found := _in_file(path):
            return found
    except OSError as error:
        raise _none_at(f"{place} ({type(error).__name__})", origin) from error
    raise _none_at(place, origin)


def _in_file(path: Path) -> list[bytes]:
    return [match[0] for match in _CERTIFICATE.finditer(path.read_bytes())]


def _none_at(place: str, origin: str) -> SourceError:
    return SourceError(
        f"There are no CA certificates at {place}, which {origin} names. "
        "Point it at certificates in PEM format, or remove the setting."
    )

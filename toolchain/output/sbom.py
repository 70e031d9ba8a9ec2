"""sbom.cdx.json: a CycloneDX 1.6 list of all that went into the files."""

import uuid
from collections.abc import Iterator
from typing import Any

from packageurl import PackageURL

from toolchain.catalog.backends import sdks
from toolchain.output.manifest import Manifest
from toolchain.recipe.lock import CondaPackage, Lock, LockedSource, Wheel

SBOM_FILE = "sbom.cdx.json"

_SOURCE_TYPES = {
    "executorch": "library",
    **dict.fromkeys(sdks(), "library"),
    "model": "machine-learning-model",
    "hub": "machine-learning-model",
    "weights": "machine-learning-model",
    "data": "data",
}

Json = dict[str, Any]


def bill(manifest: Manifest, lock: Lock, manifest_sha256: str) -> Json:
    components = [
        *(_source(role, source) for role, source in used_sources(manifest, lock).items()),
        *map(_conda, lock.environment.conda),
        *(
            _wheel(wheel, manifest.licenses.get(wheel.name))
            for wheel in lock.environment.wheels
            if wheel.name not in manifest.left_out
        ),
    ]
    files = [_component("file", "file", it.file, None, [it.sha256]) for it in manifest.artifacts]
    built = _component("recipe", "machine-learning-model", manifest.name, None, [])
    tool = _component("tool", "application", "ptebuild", manifest.builder.get("version"), [])
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"urn:ptebuild:{manifest_sha256}").urn,
        "version": 1,
        "metadata": {
            "lifecycles": [{"phase": "build"}],
            "tools": {"components": [tool]},
            "component": built | {"components": files},
        },
        "components": components,
        "dependencies": [
            {"ref": built["bom-ref"], "dependsOn": [it["bom-ref"] for it in components]}
        ],
    }


def bill_facts(document: Any) -> Iterator[tuple[object, ...]]:
    """What `verify` compares. Outputs already released hold just these, so add none."""
    yield "format", document["bomFormat"]
    built = document["metadata"]["component"]
    yield "recipe", built["name"]
    for it in [*built["components"], *document["components"]]:
        hashes = sorted(f"{each['alg']} {each['content']}" for each in it["hashes"])
        yield "component", it["name"], it.get("version"), it.get("purl"), hashes


def used_sources(manifest: Manifest, lock: Lock) -> dict[str, LockedSource]:
    """A lock also pins an SDK that no target uses."""
    return {role: it for role, it in lock.sources.items() if role in manifest.sources}


def source_purl(role: str, source: LockedSource) -> str:
    kind, _, requirement = source.origin.partition(":")
    if kind == "pypi":
        name, _, version = requirement.partition("==")
        return _purl("pypi", name, version, {})
    qualifiers = {"checksum": f"sha256:{source.sha256}"}
    if kind != "path":
        qualifiers["download_url"] = source.origin
    return _purl("generic", role, source.version, qualifiers)


def _source(role: str, source: LockedSource) -> Json:
    kind = _SOURCE_TYPES.get(role, "data" if role.startswith("data.") else "file")
    component = _component("source", kind, role, source.version, [source.sha256])
    return component | {"purl": source_purl(role, source)}


def _conda(package: CondaPackage) -> Json:
    qualifiers = {"build": package.build, "channel": "conda-forge", "subdir": package.subdir}
    component = _component("conda", "library", package.name, package.version, [package.sha256])
    component["purl"] = _purl("conda", package.name, package.version, qualifiers)
    return component | _licensed(package.license)


def _wheel(wheel: Wheel, license: str | None) -> Json:
    component = _component("wheel", "library", wheel.name, wheel.version, [*wheel.sha256])
    return component | {"purl": _purl("pypi", wheel.name, wheel.version, {})} | _licensed(license)


def _licensed(name: str | None) -> Json:
    """As a name, since not all are valid SPDX."""
    return {"licenses": [{"license": {"name": name}}]} if name else {}


def _component(
    group: str, kind: str, name: str, version: str | None, hashes: list[str | None]
) -> Json:
    component = {
        "bom-ref": f"{group}:{name}",
        "type": kind,
        "name": name,
        "version": version,
        "hashes": [{"alg": "SHA-256", "content": it} for it in hashes],
    }
    return {key: value for key, value in component.items() if value}


def _purl(kind: str, name: str, version: str | None, qualifiers: dict[str, str]) -> str:
    scheme, _, rest = PackageURL(kind, None, name, version, qualifiers).to_string().partition("/")
    # The library leaves slashes bare, and `verify` needs them as released outputs have them.
    return f"{scheme}/{rest.replace('/', '%2F')}"

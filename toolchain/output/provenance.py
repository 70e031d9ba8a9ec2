"""provenance.intoto.json: an in-toto Statement v1 that carries SLSA provenance v1."""

from collections.abc import Iterator, Mapping
from typing import Any

from toolchain.output.manifest import MANIFEST_FILE, RECIPE_FOLDER, Manifest
from toolchain.output.sbom import Json, source_purl, used_sources
from toolchain.protocol import digest
from toolchain.recipe.lock import Lock

PROVENANCE_FILE = "provenance.intoto.json"
BOUND_MANIFEST = f"{MANIFEST_FILE} without run"


def manifest_digest(values: Mapping[str, Any]) -> str:
    """Of the JSON as written: a later release's `Manifest` may fill in fields that it lacks."""
    return digest({key: value for key, value in values.items() if key != "run"})


def statement(manifest: Manifest, lock: Lock, byproducts: Mapping[str, str]) -> Json:
    """`byproducts` holds the sha256 of each other part of the record, by name."""
    dependencies = [
        _resource("environment", manifest.toolchain.get("environment")),
        *(
            _resource(f"source:{role}", source.sha256) | {"uri": source_purl(role, source)}
            for role, source in used_sources(manifest, lock).items()
        ),
        *(_resource(f"{RECIPE_FOLDER}/{name}", it) for name, it in manifest.recipe_files.items()),
    ]
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [_resource(it.file, it.sha256) for it in manifest.artifacts],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:ptebuild:build-type:recipe:v1",
                "externalParameters": {
                    "recipe": manifest.recipe_file,
                    "targets": [it.label for it in manifest.artifacts],
                },
                "resolvedDependencies": dependencies,
            },
            "runDetails": {
                "builder": {"id": "urn:ptebuild:builder", "version": manifest.builder},
                "byproducts": [_resource(name, it) for name, it in sorted(byproducts.items())],
            },
        },
    }


def statement_facts(document: Any) -> Iterator[tuple[object, ...]]:
    """What `verify` compares. Outputs already released hold just these, so add none."""
    definition, run = (document["predicate"][key] for key in ("buildDefinition", "runDetails"))
    yield "type", document["_type"], document["predicateType"], definition["buildType"]
    yield "builder", run["builder"]["id"], run["builder"]["version"]
    yield "parameters", definition["externalParameters"]
    for kind, resources in (
        ("subject", document["subject"]),
        ("dependency", definition["resolvedDependencies"]),
        ("byproduct", run["byproducts"]),
    ):
        yield from ((kind, it["name"], it.get("uri"), it["digest"]) for it in resources)


def _resource(name: str, sha256: str | None) -> Json:
    return {"name": name, "digest": {"sha256": sha256}}

import json
import shutil
import subprocess
import sys

import pytest
from google.protobuf.json_format import ParseDict, ParseError
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement
from packageurl import PackageURL

from tests.host.records import (
    LOCK,
    PTE,
    RECIPE_FILES,
    artifact,
    manifest,
    places,
    replaced,
    sha256,
    write_output,
)
from toolchain.errors import VerificationError
from toolchain.output.folder import derived_files
from toolchain.output.verify import verify_folder
from toolchain.pipeline.shards import merge_shards

MANIFEST, PROVENANCE, SBOM = "manifest.json", "provenance.intoto.json", "sbom.cdx.json"
INTERFACE, REPORT, LOCK_FILE = "interface.json", "report.html", "recipe/net.lock"
DEFINITION, RUN = ("predicate", "buildDefinition"), ("predicate", "runDetails")
OTHER = "f" * 64
WEIGHTS_PURL = (
    f"pkg:generic/weights?checksum=sha256:{'5' * 64}"
    "&download_url=https:%2F%2Fexample.org%2Fa%20b%26c.pth"
)
DATA_PURL = f"pkg:generic/data@2012?checksum=sha256:{'6' * 64}"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_output(tmp_path_factory.mktemp("dist"), manifest())


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "net")


def read(folder, name):
    return json.loads((folder / name).read_bytes())


def rewrite(folder, name, content):
    """Also makes SHA256SUMS match. None deletes the file."""
    (folder / name).unlink()
    if content is not None:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (folder / name).write_bytes(data)
    files = [it for it in folder.rglob("*") if it.is_file() and it.name != "SHA256SUMS"]
    lines = (f"{sha256(it.read_bytes())}  {it.relative_to(folder).as_posix()}\n" for it in files)
    (folder / "SHA256SUMS").write_text("".join(lines))


def edit(folder, name, path, value):
    rewrite(folder, name, replaced(read(folder, name), path, value))


def byproducts(folder):
    values = read(folder, MANIFEST)
    del values["run"]
    canonical = json.dumps(values, sort_keys=True, separators=(",", ":")).encode()
    contents = {"manifest.json without run": canonical}
    contents |= {name: (folder / name).read_bytes() for name in (INTERFACE, REPORT, SBOM)}
    return [resource(name, sha256(it)) for name, it in sorted(contents.items())]


def rebind(folder):
    edit(folder, PROVENANCE, (*RUN, "byproducts"), byproducts(folder))


def resource(name, digest, **more):
    return {"name": name, "digest": {"sha256": digest}, **more}


def validate_statement(document):
    Statement.copy_from_pb(ParseDict(document, statement_pb2.Statement())).validate()
    ParseDict(document["predicate"], Provenance())


def test_the_statement_passes_a_validator_that_can_fail(folder):
    document = read(folder, PROVENANCE)
    validate_statement(document)
    with pytest.raises(ValueError, match="digest required"):
        validate_statement(replaced(document, ("subject", 0, "digest"), {}))
    with pytest.raises(ParseError, match="materials"):
        validate_statement(replaced(document, DEFINITION, {"materials": []}))


def test_the_sbom_passes_a_validator_that_can_fail(folder):
    # These take seconds to import, which every test process would pay when it collects.
    from cyclonedx.schema import SchemaVersion
    from cyclonedx.validation.json import JsonStrictValidator

    validator, document = JsonStrictValidator(SchemaVersion.V1_6), read(folder, SBOM)
    assert validator.validate_str(json.dumps(document)) is None
    wrong = replaced(document, ("components", 0, "hashes", 0, "content"), "short")
    assert validator.validate_str(json.dumps(wrong)) is not None


# The next two spell out what released outputs hold. Changing a value makes them fail `verify`.
def test_what_the_statement_says(folder):
    document = read(folder, PROVENANCE)
    assert document["predicateType"] == "https://slsa.dev/provenance/v1"
    assert document["subject"] == [resource("net-cpu.pte", sha256(PTE))]
    assert document["predicate"]["buildDefinition"] == {
        "buildType": "urn:ptebuild:build-type:recipe:v1",
        "externalParameters": {"recipe": "recipe/net.yaml", "targets": ["cpu"]},
        "resolvedDependencies": [
            resource("environment", "8" * 64),
            resource("source:qnn", "4" * 64, uri="pkg:pypi/some-sdk@2.7.0"),
            resource("source:weights", "5" * 64, uri=WEIGHTS_PURL),
            resource("source:data", "6" * 64, uri=DATA_PURL),
            *(resource(f"recipe/{name}", sha256(it)) for name, it in RECIPE_FILES.items()),
        ],
    }
    assert document["predicate"]["runDetails"] == {
        "builder": {"id": "urn:ptebuild:builder", "version": manifest().builder},
        "byproducts": byproducts(folder),
    }


def test_what_the_sbom_says(folder):
    document = read(folder, SBOM)
    listed = [
        (it["name"], it.get("version"), it.get("purl"), [each["content"] for each in it["hashes"]])
        for it in document["metadata"]["component"]["components"] + document["components"]
    ]
    conda = "pkg:conda/python@3.12.1?build=h1_0&channel=conda-forge&subdir=linux-64"
    assert listed == [
        ("net-cpu.pte", None, None, [sha256(PTE)]),
        ("qnn", "2.51.0", "pkg:pypi/some-sdk@2.7.0", ["4" * 64]),
        ("weights", None, WEIGHTS_PURL, ["5" * 64]),
        ("data", "2012", DATA_PURL, ["6" * 64]),
        ("python", "3.12.1", conda, ["1" * 64]),
        ("torch", "2.15.0+cpu", "pkg:pypi/torch@2.15.0%2Bcpu", ["2" * 64, "3" * 64]),
    ]
    weights = PackageURL.from_string(listed[2][2])
    assert weights.qualifiers["download_url"] == LOCK.sources["weights"].origin


def test_an_sdk_that_is_locked_and_unused_is_not_listed():
    files = derived_files(manifest(sources={"data": {"sha256": "6" * 64}}), LOCK)
    for name in (PROVENANCE, SBOM):
        assert "6" * 64 in files[name]
        assert "4" * 64 not in files[name]


def test_a_failed_build_gets_the_report_only():
    assert list(derived_files(manifest(artifact(status="error")), LOCK)) == [REPORT]


def test_three_merged_shards_equal_one_build(tmp_path):
    names = ["a", "b", "c"]
    whole = write_output(tmp_path / "whole", manifest(*map(artifact, names), run={"seconds": 9}))
    shards = [
        write_output(tmp_path / it, manifest(artifact(it), all_targets=names)) for it in "cab"
    ]
    [(merged, _)] = merge_shards(shards, tmp_path / "merged")
    for name in (REPORT, PROVENANCE, SBOM):
        assert (merged / name).read_bytes() == (whole / name).read_bytes()


def test_verify_imports_no_template_engine_or_validator(folder):
    code = (
        "import sys, pathlib; from toolchain.output.verify import verify_folder;"
        "verify_folder(pathlib.Path(sys.argv[1]));"
        "print({'jinja2', 'cyclonedx', 'in_toto_attestation'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("name", "path", "value", "problem"),
    [
        (MANIFEST, ("artifacts", 0, "sqnr_db"), 99.0, "manifest.json without run"),
        (MANIFEST, ("artifacts",), [], "wrongly states the subject"),
        (MANIFEST, ("calibration", "samples"), [], "manifest.json without run"),
        (PROVENANCE, ("subject", 0, "digest", "sha256"), OTHER, "wrongly states the subject"),
        (PROVENANCE, ("subject",), [resource("net-cpu.pte", sha256(PTE))] * 2, "the subject"),
        (PROVENANCE, (*DEFINITION, "resolvedDependencies"), [], "lacks the dependency"),
        (PROVENANCE, (*RUN, "byproducts"), [], "lacks the byproduct"),
        (SBOM, ("components", 3, "licenses"), [], 'the byproduct "sbom.cdx.json"'),
    ],
)
def test_an_edit_fails_though_the_sums_match(folder, name, path, value, problem):
    edit(folder, name, path, value)
    with pytest.raises(VerificationError, match=problem):
        verify_folder(folder)


def test_the_command_exits_5(folder, project):
    edit(folder, MANIFEST, ("seed",), 1)
    assert PROVENANCE in project.run("verify", folder, status=5).stderr


@pytest.mark.parametrize("value", [OTHER, {"a": []}], ids=["text", "mapping"])
def test_no_part_of_the_statement_can_be_changed(folder, value):
    document = read(folder, PROVENANCE)
    for path in places(document):
        rewrite(folder, PROVENANCE, replaced(document, path, value))
        with pytest.raises(VerificationError, match=PROVENANCE):
            verify_folder(folder)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("components",), []),
        (("components", 1, "hashes", 0, "content"), OTHER),
        (("components", 4, "version"), "9"),
        (("components", 4, "purl"), "pkg:pypi/other@1"),
        (("metadata", "component", "components"), []),
    ],
)
def test_an_sbom_is_held_against_the_lock_even_if_the_statement_vouches_for_it(folder, path, value):
    edit(folder, SBOM, path, value)
    rebind(folder)
    with pytest.raises(VerificationError, match=f"{SBOM} (lacks|wrongly states) the component"):
        verify_folder(folder)


@pytest.mark.parametrize("name", [MANIFEST, PROVENANCE, SBOM, REPORT, LOCK_FILE])
@pytest.mark.parametrize(
    "content",
    [None, b"", b"\xff\xfe\x00", b"null", b"{}", b"[" * 100_000],
    ids=["missing", "empty", "binary", "null", "hollow", "deep"],
)
def test_a_damaged_file_is_named(folder, name, content):
    rewrite(folder, name, content)
    with pytest.raises(VerificationError, match=name):
        verify_folder(folder)


def test_an_unreadable_file_is_a_failed_verification(folder, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr("toolchain.output.verify.sha256_of", refuse)
    with pytest.raises(VerificationError, match="PermissionError"):
        verify_folder(folder)


def test_an_output_that_another_release_wrote_verifies(folder):
    older = read(folder, MANIFEST)
    del older["artifacts"][0]["unused_weights"]
    rewrite(folder, MANIFEST, older)
    rewrite(folder, REPORT, b"<p>Another design")
    components = [it | {"description": "more"} for it in read(folder, SBOM)["components"]]
    edit(folder, SBOM, ("components",), components[::-1])
    rebind(folder)
    edit(folder, MANIFEST, ("run",), {"seconds": 1})
    assert verify_folder(folder).run == {"seconds": 1}

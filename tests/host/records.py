"""A small output with all its records, made without a build."""

import hashlib

from toolchain.output.folder import publish
from toolchain.output.manifest import Manifest
from toolchain.recipe.lock import Lock, lock_text

PTE = b"stands for a program"
JPEG = "/9j/4AAQSkZJRg=="


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def _source(origin, digit, version=None):
    return {"origin": origin, "request": "r", "version": version, "sha256": digit * 64, "size": 1}


_PYTHON = {"name": "python", "version": "3.12.1", "build": "h1_0", "subdir": "linux-64"}
LOCK = Lock(
    toolchain={"executorch": "1.6.0", "python": "3.12", "packages": [], "indexes": []}
    | dict.fromkeys(["torch", "torchvision"]),
    environment={
        "conda": [_PYTHON | {"file": "python.conda", "sha256": "1" * 64, "license": "Not SPDX"}],
        "wheels": [{"name": "torch", "version": "2.15.0+cpu", "sha256": ["2" * 64, "3" * 64]}],
    },
    sources={
        "qnn": _source("pypi:Some_SDK==2.7.0", "4", "2.51.0"),
        "weights": _source("https://example.org/a b&c.pth", "5"),
        "data": _source("path", "6", "2012"),
    },
)
RECIPE_FILES = {"net.lock": lock_text(LOCK).encode(), "net.yaml": b"version: 1\n"}


JUDGED = {"median_db": 27, "worst_db": 21, "varying_db": 9, "decisions": 8, "other_decisions": 1}


def figures(samples, sqnr_db, top1):
    return {
        "samples": samples,
        "scored_samples": samples - 1,
        "metrics": {"top1": top1},
        "gated": "top1",
        "intervals": {},
        "reference_metrics": {"top1": 80.0},
        "sqnr_db": sqnr_db,
        "outputs": {"logits": {"sqnr_db": sqnr_db, "cosine": 0.999, "nan": 2, "inf": 3} | JUDGED},
    }


def evaluation(**changes):
    return {
        "float": {"samples": 40, "scored_samples": 39, "metrics": {"top1": 81.0}},
        "why_no_metric": None,
        "quantized": figures(40, 30.0, 79.0),
        "pte": figures(8, 28.0, 75.0),
        "lowering": figures(8, 35.0, 75.0),
        "layers": [{"module": "stem.conv", "node": "conv2d_1", "op": "conv2d", "sqnr_db": 11.5}],
        "worst_samples": [{"id": "cat.jpg", "sqnr_db": 23.5, "picture": JPEG}],
        "not_run": None,
    } | changes


def artifact(target="cpu", **changes):
    delegates = [{"backend": "XnnpackBackend", "bytes": 1500, "sha256": "9" * 64}]
    method = {"name": "forward", "inputs": [], "outputs": [], "delegates": delegates}
    return {
        "file": f"net-{target}.pte",
        "target": target,
        "backend": "xnnpack",
        "soc": None,
        "precision": "int8",
        "status": "passed",
        "bytes": len(PTE),
        "sha256": sha256(PTE),
        "partitions": 1,
        "float_weights": 0.25,
        "wide_share": 12.0,
        "sqnr_db": 28.0,
        "gates": [
            {"gate": "max_size", "passed": True, "detail": "small"},
            {"gate": "min_partitions", "passed": True, "detail": "1 delegated", "is_floor": True},
        ],
        "repairs": [{"repair": "bias", "module": "stem", "node": "conv2d", "detail": "5 clip"}],
        "cpu_ops": [{"op": "aten.topk", "module": "head", "reason": "no such op", "count": 2}],
        "evaluation": evaluation(),
        "pte": {
            "bytes": len(PTE),
            "methods": [method | {"cpu_kernels": []}],
            "named_data_bytes": 2_500_000,
        },
    } | changes


def manifest(*artifacts, **changes):
    values = {
        "name": "net",
        "seed": 0,
        "builder": {"version": "0.1.0", "worker_sha256": "7" * 64},
        "toolchain": {"python": "3.12.1", "environment": "8" * 64},
        "sources": {role: {"sha256": it.sha256} for role, it in LOCK.sources.items()},
        "recipe_files": {name: sha256(it) for name, it in RECIPE_FILES.items()},
        "all_targets": [it["target"] for it in artifacts] or ["cpu"],
        "calibration": {"samples": ["dog.jpg"]},
        "evaluation": {"samples": ["cat.jpg"]},
        "artifacts": list(artifacts) or [artifact()],
        "run": {"executor": "native", "open_files_limit": 1024, "source_paths": {}}
        | {"peak_open_files": 1, "peak_memory_bytes": 1},
    }
    return Manifest(**values | changes)


def write_output(out, described):
    files = {f"recipe/{name}": it for name, it in RECIPE_FILES.items()}
    files |= {it.file: PTE for it in described.artifacts if it.status == "passed"}
    return publish(out, described, files).folder


def places(value, path=()):
    """The path of everything inside a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def replaced(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], new)
    return copy

"""A model's repository on the Hub: which of its files a build needs, and getting them."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from toolchain.errors import SourceError, UsageError
from toolchain.recipe.lock import HUB_FILE, HubFile
from toolchain.recipe.source import Source
from toolchain.recipe.urls import HUB
from toolchain.sources.store import Fetched, SourceStore

_SETTINGS = re.compile(
    r"(config|generation_config|(pre)?processor_config|modules|tokenizer(_config)?|vocab"
    r"|special_tokens_map|added_tokens|normalizer)\.json"
    r"|(vocab|merges)\.txt|(tokenizer|spiece|spm|sentencepiece(\.bpe)?)\.model|chat_template\.jinja"
    r"|\d+_\w+/(config\.json|model\.safetensors)"
)
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def describe(repository: str, revision: str, store: SourceStore) -> dict[str, Any]:
    """What the Hub says of it, such as its commit, its files and its task."""
    url = f"{HUB}/api/models/{repository}/revision/{quote(revision, safe='')}"
    described = _read_json(
        store.remote(f"the listing of {repository}", Source(url=[url]), None, None)
    )
    if not re.fullmatch("[0-9a-f]{40}", str(described.get("sha"))) or "siblings" not in described:
        raise SourceError(f"{url} does not describe a repository. Check its name, and HF_ENDPOINT.")
    return described


def pin(repository: str, revision: str, store: SourceStore) -> tuple[str, dict[str, HubFile]]:
    """Its commit and its files. They are downloaded, since a listing's hashes prove nothing."""
    described = describe(repository, revision, store)
    commit, names = described["sha"], [str(it.get("rfilename")) for it in described["siblings"]]
    weights = next((it for it in _WEIGHTS if it in names), None)
    if "config.json" not in names or not weights:
        lacks = "safetensors or PyTorch weights" if "config.json" in names else "config.json"
        raise UsageError(
            f"{repository} has no {lacks}, so transformers cannot load it. Choose another "
            "repository, or load the model with a `model.factory`."
        )

    def fetched(name: str) -> Fetched:
        if not re.fullmatch(HUB_FILE, name):
            raise SourceError(f"{repository} names a file {name!r}, which is not a plain path.")
        return store.remote(name, _source(repository, [commit], name), None, None)

    files = {name: fetched(name) for name in names if _SETTINGS.fullmatch(name) or name == weights}
    if weights.endswith(".json"):
        shards = _read_json(files[weights]).get("weight_map", {}).values()
        files |= {name: fetched(name) for name in sorted(set(map(str, shards)))}
    contents = {name: files[name].content for name in sorted(files)}
    return commit, {name: HubFile(sha256=it.sha256, size=it.size) for name, it in contents.items()}


def fetch_files(
    repository: str, revisions: list[str], files: Mapping[str, HubFile], store: SourceStore
) -> dict[str, Fetched]:
    """From the first revision that has each one: a mirror may have other ids for its commits."""
    return {
        name: store.remote(name, _source(repository, revisions, name), it.sha256, it.size)
        for name, it in files.items()
    }


def _source(repository: str, revisions: list[str], name: str) -> Source:
    revisions = [quote(it, safe="") for it in dict.fromkeys(revisions)]
    return Source(url=[f"{HUB}/{repository}/resolve/{it}/{quote(name)}" for it in revisions])


def _read_json(file: Fetched) -> dict[str, Any]:
    try:
        return dict(json.loads(file.path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise SourceError(
            f"The Hub sent a listing or an index that is not JSON ({type(error).__name__}: "
            f"{error}). Check HF_ENDPOINT and the proxy."
        ) from error

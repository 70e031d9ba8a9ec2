"""A model's repository on the Hub: which of its files a build needs, and getting them."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from toolchain.errors import SourceError, UsageError
from toolchain.recipe.lock import HUB_FILE, HubFile
from toolchain.recipe.source import Source
from toolchain.recipe.urls import HUB
from toolchain.store.sources import Fetched, SourceStore

_SETTINGS = re.compile(
    r"(config|generation_config|(pre)?processor_config|modules|tokenizer(_config)?|vocab"
    r"|special_tokens_map|added_tokens|normalizer|config_sentence_transformers"
    r"|sentence_[\w-]+_config)\.json"
    r"|(vocab|merges)\.txt|(tokenizer|spiece|spm|sentencepiece(\.bpe)?)\.model|chat_template\.jinja"
    r"|\d+_\w+/(config\.json|model\.safetensors)"
)
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def is_a_setting(name: str) -> bool:
    return bool(_SETTINGS.fullmatch(name))


def weights_among(names: Collection[str]) -> str | None:
    """The file that transformers prefers."""
    return next((it for it in _WEIGHTS if it in names), None)


@dataclass(frozen=True)
class Listing:
    """What the Hub says of one revision."""

    repository: str
    commit: str
    names: list[str]
    task: str | None

    def fetched(self, name: str, store: SourceStore) -> Fetched:
        if not re.fullmatch(HUB_FILE, name):
            raise SourceError(
                f"{self.repository} names a file {name!r}, which is not a plain path."
            )
        return store.remote(name, _source(self.repository, [self.commit], name), None, None)

    def config(self, store: SourceStore) -> dict[str, Any]:
        """Refuses a repository that transformers cannot load."""
        has_config = "config.json" in self.names
        if not has_config or not weights_among(self.names):
            lacks = "safetensors or PyTorch weights" if has_config else "config.json"
            raise UsageError(
                f"{self.repository} has no {lacks}, so transformers cannot load it. Choose another "
                "repository, or load the model with a `model.factory`."
            )
        return _read_json(self.fetched("config.json", store))

    def has_a_chat_template(self, store: SourceStore) -> bool:
        if "chat_template.jinja" in self.names:
            return True
        name = "tokenizer_config.json"
        return name in self.names and bool(
            _read_json(self.fetched(name, store)).get("chat_template")
        )


def describe(repository: str, revision: str, store: SourceStore) -> Listing:
    url = f"{HUB}/api/models/{repository}/revision/{quote(revision, safe='')}"
    described = _read_json(
        store.remote(f"the listing of {repository}", Source(url=[url]), None, None)
    )
    commit, files = str(described.get("sha")), described.get("siblings")
    lists_files = isinstance(files, list) and all(isinstance(it, dict) for it in files)
    if not re.fullmatch("[0-9a-f]{40}", commit) or not lists_files:
        raise SourceError(
            f"{url} does not list a repository's commit and files. Check its name, and HF_ENDPOINT."
        )
    names = [str(it.get("rfilename")) for it in files or []]
    return Listing(repository, commit, names, described.get("pipeline_tag"))


def pin(listing: Listing, store: SourceStore) -> dict[str, HubFile]:
    """The files are downloaded, since a listing's hashes prove nothing."""
    weights = weights_among(listing.names)
    needed = (it for it in listing.names if is_a_setting(it) or it == weights)
    files = {name: listing.fetched(name, store) for name in needed}
    if weights and weights.endswith(".json"):
        shards = _read_json(files[weights]).get("weight_map")
        if not isinstance(shards, dict):
            raise SourceError(f"{listing.repository}: {weights} names no shards. Choose another.")
        files |= {it: listing.fetched(it, store) for it in sorted(set(map(str, shards.values())))}
    contents = {name: files[name].content for name in sorted(files)}
    return {name: HubFile(sha256=it.sha256, size=it.size) for name, it in contents.items()}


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
            f"The Hub sent a listing or settings that are not JSON ({type(error).__name__}: "
            f"{error}). Check HF_ENDPOINT and the proxy."
        ) from error

"""The files of a repository that an app needs to turn its input into tensors."""

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")
# Where the others name no class, transformers picks one by config.json.
_SETTINGS = (
    "config.json", "tokenizer_config.json", "preprocessor_config.json", "processor_config.json",
)  # fmt: skip
_OTHERS = (
    "merges.txt", "special_tokens_map.json", "added_tokens.json", "normalizer.json",
    "chat_template.*",
)  # fmt: skip
# transformers notes where it loaded a model from.
_PLACE = re.compile(r"_?name_or_path|\w+_file|cache_dir")


def files_matching(repository: Path, patterns: tuple[str, ...]) -> list[Path]:
    found = {it for each in patterns for it in repository.glob(each) if it.is_file()}
    return sorted(it for it in found if re.fullmatch(r"\w[\w.-]*", it.name))


def assets_of(repository: Path) -> Iterator[Path]:
    """Copy each before asking for the next: some are written here, into a temporary folder."""
    # Recipes without a Hub model import this module too, and have no transformers.
    from toolchain.worker.models import repository as hub

    yield from files_matching(repository, VOCABULARIES + _OTHERS)
    with tempfile.TemporaryDirectory() as folder:
        for file in files_matching(repository, _SETTINGS):
            stated = hub.settings(repository, file.name)
            if (kept := _without_places(stated)) == stated:
                yield file
            else:
                Path(folder, file.name).write_text(json.dumps(kept, indent=2) + "\n")
                yield Path(folder, file.name)
        lacks_it = hub.has_a_tokenizer(repository) and not (repository / "tokenizer.json").exists()
        if lacks_it and (core := _core_of(hub.tokenizer(repository))):
            core.save(str(file := Path(folder, "tokenizer.json")))
            yield file


def _core_of(tokenizer: Any) -> Any:
    """The same in the `tokenizers` library, which apps have. A CTC model's only has to decode."""
    if not (delimiter := getattr(tokenizer, "word_delimiter_token", None)):
        return getattr(tokenizer, "backend_tokenizer", None)
    import tokenizers

    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel(tokenizer.get_vocab(), tokenizer.unk_token)
    )
    core.normalizer = tokenizers.normalizers.Replace(" ", str(delimiter))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex("."), "isolated")
    core.decoder = tokenizers.decoders.CTC(tokenizer.pad_token, str(delimiter))
    return core


def _without_places(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {
        key: _without_places(it)
        for key, it in value.items()
        if not (isinstance(it, str) and _PLACE.fullmatch(key))
    }

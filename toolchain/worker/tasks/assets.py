"""The files of a repository that an app needs to turn its input into tensors."""

import re
from pathlib import Path

VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")
_OTHERS = (
    "tokenizer_config.json", "merges.txt", "special_tokens_map.json", "added_tokens.json",
    "normalizer.json", "chat_template.*", "preprocessor_config.json",
)  # fmt: skip


def assets_of(repository: Path, patterns: tuple[str, ...] = VOCABULARIES + _OTHERS) -> list[Path]:
    found = {it for each in patterns for it in repository.glob(each) if it.is_file()}
    return sorted(it for it in found if re.fullmatch(r"\w[\w.-]*", it.name))

"""The `text` loader for a language model, which reads plain texts and chats."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import torch

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.chats import holds_chats, read_chats
from toolchain.worker.data.columns import Choice
from toolchain.worker.data.listing import File
from toolchain.worker.data.text import single_texts, text_files
from toolchain.worker.models import chat
from toolchain.worker.models.sentence_settings import SentenceSettings
from toolchain.worker.models.tokenizing import Tokenizing

_FEWEST_TOKENS = 2  # one to predict, and one to predict it from
_MOST_LETTERS_IN_A_TOKEN = 24  # different ones


class _Sample(NamedTuple):
    id: str
    content: str | chat.Messages


class Language:
    def __init__(
        self,
        root: Path,
        *,
        repository: Path,
        task: str,
        tokens: int,
        glob: str | None = None,
        columns: Mapping[str, str] | None = None,
        ignore_columns: Collection[str] = (),
        classes: str | Path | None = None,
    ) -> None:
        self._tokenizing = Tokenizing(repository, tokens, SentenceSettings(), takes_pairs=False)
        self._tokenizer, self._most = self._tokenizing.tokenizer, tokens
        files, choice = text_files(root, glob, classes), Choice(columns or {}, ignore_columns)
        self._samples = [it for file in files for it in self._read(file, task, choice)]
        if not self._samples:
            raise InputError(
                f"The data holds no text of two tokens or more, in {files[0].id} or elsewhere. "
                "Write one sample on each line, or check data.source."
            )
        self.app_preprocessing = self._tokenizing.described(is_padded=False)
        if any(isinstance(it.content, list) for it in self._samples):
            self.app_preprocessing["chat"] = True

    def _read(self, file: File, task: str, choice: Choice) -> list[_Sample]:
        if not holds_chats(file, choice):
            texts = (_Sample(*it) for it in single_texts(file, task, choice))
            return [it for it in texts if self._is_long_enough(str(it.content))]
        if not chat.has_a_template(self._tokenizer):
            raise RecipeMismatch(
                f"{file.id} holds chats, and the model has no chat template. Choose a model that "
                "was tuned for chat, or give this one plain text."
            )
        return [
            _Sample(f"{file.id}:{line}", messages) for line, messages in read_chats(file, choice)
        ]

    def _is_long_enough(self, text: str) -> bool:
        """Every stage asks this of the whole corpus, so only what may be one token is encoded."""
        if len(text.split(maxsplit=2)) > 2 or len(set(text)) > _MOST_LETTERS_IN_A_TOKEN:
            return True
        return len(self._ids(text)) >= _FEWEST_TOKENS

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[tuple[torch.Tensor, ...], None]:
        """A chat also gives the number of tokens before its first answer."""
        content = self._samples[index].content
        tokens = torch.tensor([self._ids(content)[: self._most]])
        if isinstance(content, str):
            return (tokens,), None
        first = next((n for n, it in enumerate(content) if n and it["role"] == "assistant"), None)
        return (tokens, torch.tensor(len(self._ids(content[:first])))), None

    def sample_id(self, index: int) -> str:
        return self._samples[index].id

    def is_truncated(self, index: int) -> bool:
        if isinstance(content := self._samples[index].content, str):
            return self._tokenizing.truncates((content,))
        return len(self._ids(content)) > self._most

    def _ids(self, content: str | chat.Messages) -> list[int]:
        if isinstance(content, str):
            return self._tokenizing.ids((content,))
        return chat.ids_of(self._tokenizer, content)

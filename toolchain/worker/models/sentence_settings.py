"""What a repository's sentence-transformers files say is done before and after the model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers.normalizers import Lowercase

from toolchain.worker.models import repository as hub


@dataclass(frozen=True)
class SentenceSettings:
    prompt: str = ""  # goes before every text
    named_prompts: dict[str, str] = field(default_factory=dict)
    lowers_case: bool = False
    most_tokens: int | None = None
    dimensions: int | None = None

    @staticmethod
    def of(repository: Path) -> "SentenceSettings":
        if not hub.settings(repository, "modules.json"):
            return SentenceSettings()
        whole = hub.settings(repository, "config_sentence_transformers.json")
        # Early releases put the architecture into this name.
        file = min(repository.glob("sentence_*_config.json"), default=None)
        encoder = hub.settings(repository, file.name) if file else {}
        prompts = {name: it for name, it in (whole.get("prompts") or {}).items() if it}
        return SentenceSettings(
            prompt=prompts.get(whole.get("default_prompt_name"), ""),
            named_prompts=prompts,
            lowers_case=bool(encoder.get("do_lower_case")),
            most_tokens=encoder.get("max_seq_length")
            or hub.settings(repository, "tokenizer_config.json").get("model_max_length"),
            dimensions=whole.get("truncate_dim"),
        )

    @staticmethod
    def as_described(steps: dict[str, Any]) -> "SentenceSettings":
        return SentenceSettings(
            prompt=steps.get("prompt", ""),
            lowers_case=steps.get("lower_case", False),
            most_tokens=steps.get("truncate_to"),
        )

    def cased(self, text: str) -> str:
        return Lowercase().normalize_str(text) if self.lowers_case else text

    def prompt_tokens(self, tokenizer: Any) -> int:
        """With the special tokens before the prompt, and without one that would end the text."""
        ids = tokenizer(self.cased(self.prompt))["input_ids"] if self.prompt else []
        return len(ids) - bool(ids and ids[-1] in tokenizer.all_special_ids)

    def described(self) -> dict[str, Any]:
        stated = {
            "prompt": self.prompt,
            "named_prompts": self.named_prompts,
            "lower_case": self.lowers_case,
        }
        return {key: it for key, it in stated.items() if it}

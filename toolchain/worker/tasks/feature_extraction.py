"""One vector for a text, pooled as the repository's sentence-transformers files say."""

from pathlib import Path
from typing import Any

import torch
import transformers

from toolchain.worker.core.errors import RecipeMismatch
from toolchain.worker.models import repository as hub
from toolchain.worker.models.padded_text import PaddedText
from toolchain.worker.models.pooling import WRITE_YOUR_OWN, Dense, Normalize, Pooling, modes_in
from toolchain.worker.models.sentence_settings import SentenceSettings

_POOLED = "sentence_embedding"


class Embedder(PaddedText):
    def __init__(self, repository: Path) -> None:
        super().__init__(repository, _encoder(repository))
        self._is_joint = hub.embeds_pictures_and_text(self.hub)
        if self._is_joint:
            self.hub.vision_model = None
        settings = SentenceSettings.of(repository)
        self._dimensions = settings.dimensions
        modes, skipped = [_plain_pooling(self.hub.config)], 0
        self.after = torch.nn.Sequential()
        for module in hub.settings(repository, "modules.json"):
            kind, folder = module["type"].rpartition(".")[2], repository / module["path"]
            stated = hub.settings(folder, "config.json")
            names = {stated.get(f"module_{it}_name") or _POOLED for it in ("input", "output")}
            if kind == "Pooling":
                modes = modes_in(folder)
                if not stated.get("include_prompt", True):
                    skipped = settings.prompt_tokens(hub.tokenizer(repository))
            elif kind in ("Dense", "Normalize") and names == {_POOLED}:
                self.after.append(Dense(folder) if kind == "Dense" else Normalize())
            elif kind != "Transformer":
                raise RecipeMismatch(
                    f"the {kind} in modules.json is not supported. {WRITE_YOUR_OWN}"
                )
        self.pooling = Pooling(modes, self.pads_left, skipped)

    def answer(self, given: dict[str, torch.Tensor]) -> object:
        if self._is_joint:
            vector = hub.features(self.hub.get_text_features(**given))
        elif "text_embeds" in (outputs := self.hub(**given)):
            vector = outputs.text_embeds
        else:
            vector = self.pooling(outputs.last_hidden_state, given["attention_mask"])
        vector = self.after(vector)
        return {"embedding": vector[:, : self._dimensions] if self._dimensions else vector}


def _encoder(repository: Path) -> Any:
    """Of T5 and its like, the half that reads, which may be all that the repository holds."""
    for_text = transformers.MODEL_FOR_TEXT_ENCODING_MAPPING.get(type(hub.config(repository)), None)
    half = for_text if for_text and for_text.__name__.endswith("EncoderModel") else None
    kind = half or hub.class_with_projection(repository) or transformers.AutoModel
    return hub.model(repository, kind, unused="pooler")


def _plain_pooling(config: Any) -> str:
    """As sentence-transformers chooses. In a causal model, only the last token has seen all."""
    is_a_writer = (config.architectures or [""])[0].endswith("ForCausalLM")
    return "lasttoken" if is_a_writer and getattr(config, "is_causal", True) else "mean"


build = Embedder

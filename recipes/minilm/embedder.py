"""all-MiniLM-L6-v2 as sentence-transformers runs it: BERT, mean pooling, unit length."""

import torch
from transformers import BertConfig, BertModel


class Embedder(BertModel):
    def forward(self, ids, mask):
        tokens = super().forward(input_ids=ids, attention_mask=mask).last_hidden_state
        weights = mask.unsqueeze(-1).float()
        mean = (tokens * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1e-9)
        return torch.nn.functional.normalize(mean, dim=1)


def build(config):
    settings = BertConfig.from_json_file(config)
    settings._attn_implementation = "eager"
    return Embedder(settings, add_pooling_layer=False)

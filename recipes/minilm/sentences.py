"""One sample for each line of a text file: int32 token ids and their mask, at a fixed length."""

import torch
from tokenizers import Tokenizer


class Sentences:
    def __init__(self, root, tokenizer, tokens):
        (file,) = root.glob("*.txt")
        self.lines = [line for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
        self.tokenizer = Tokenizer.from_file(str(tokenizer))
        self.tokenizer.enable_truncation(tokens)
        self.tokenizer.enable_padding(length=tokens)

    def __len__(self):
        return len(self.lines)

    def __getitem__(self, index):
        encoded = self.tokenizer.encode(self.lines[index])
        rows = (encoded.ids, encoded.attention_mask)
        return tuple(torch.tensor([row], dtype=torch.int32) for row in rows), None

"""Parts of tiny repositories, for tests that call a task's module in this process."""

import json

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 20}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.5}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{it}" for it in range(10))]


def write_json(folder, name, value):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(value))


def save_bert_vocabulary(folder, **settings):
    """As old repositories have it: without a tokenizer.json."""
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    write_json(folder, "tokenizer_config.json", {"do_lower_case": False} | settings)
    return folder

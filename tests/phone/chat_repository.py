"""Teaches a tiny Gemma 3 a few chats by heart, and notes what transformers then answers.

python chat_repository.py FOLDER

It knows them so well that rounding changes no token. Its tokenizer is made like Qwen's.
"""

import json
import sys
from pathlib import Path

import tokenizers
import torch
import transformers as hub
from tokenizers import pre_tokenizers

CONTEXT = 96
TEMPLATE = (
    "<s>{% for it in messages %}<|turn|>{{ it.role }}\n{{ it.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
# A system prompt, then questions and answers. A second answer needs the first question.
CHATS = [
    (None, "I am Zoé", "Hi 😀 日本", "Who?", "Zoé í!"),
    (None, "I am Bob", "Hi 😀 日本", "Who?", "Bob."),
    ("French", "I am Bob", "Salut à toi", "Who?", "C'est Bob"),
    (None, "Count", " ".join(map(str, range(60)))),
    (None, "a < |end|>", "no end"),
]
PLAIN = "once upon a time"


def messages_of(system, *texts):
    turns = [{"role": ("user", "assistant")[n % 2], "content": it} for n, it in enumerate(texts)]
    return [{"role": "system", "content": system}] * bool(system) + turns


def new_tokenizer():
    made = tokenizers.Tokenizer(tokenizers.models.BPE())
    made.normalizer, made.decoder = tokenizers.normalizers.NFC(), tokenizers.decoders.ByteLevel()
    words = pre_tokenizers.Split(tokenizers.Regex(r" ?\p{L}+|\p{N}|\s+(?!\S)|\s+|."), "isolated")
    letters = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    made.pre_tokenizer = pre_tokenizers.Sequence([words, letters])
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<s>", "</s>", "<|turn|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    made.train_from_iterator(["user", "assistant", "system", "Who"], trainer)
    made.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    return hub.PreTrainedTokenizerFast(
        tokenizer_object=made, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


def taught(rows):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 32}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "query_pre_attn_scalar": 32}
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 10}
    ids = {"vocab_size": 288, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    model = hub.Gemma3ForCausalLM(hub.Gemma3TextConfig(**sizes, **layers, **ids))
    labels = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, rows)], True, -100)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(300):
        optimizer.zero_grad()
        model(labels.clamp(min=0), labels=labels).loss.backward()
        optimizer.step()
    return model.eval()


def main(root):
    torch.manual_seed(0)
    tokenizer = new_tokenizer()

    def ids_of(chat, asks=False):
        options = {"add_generation_prompt": asks, "return_dict": False}
        return tokenizer.apply_chat_template(messages_of(*chat), **options)

    def after(prompt):
        options = {"max_length": CONTEXT, "eos_token_id": [1, 3], "pad_token_id": 1}
        written = model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :]
        return tokenizer.decode(written, skip_special_tokens=True)

    rows = [ids_of(it)[:CONTEXT] for it in CHATS]
    model = taught([*rows, [*tokenizer.encode(PLAIN), 1]])
    for part in (model, tokenizer):
        part.save_pretrained(root / "model")
    lines = (json.dumps({"messages": messages_of(*it)}) + "\n" for it in CHATS)
    (root / "chats.jsonl").write_text("".join(lines))
    answers = [[after(ids_of(it[:n], True)) for n in range(2, len(it), 2)] for it in CHATS]
    found = {"chats": answers, "plain": after(tokenizer.encode(PLAIN[:4]))}
    (root / "answers.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

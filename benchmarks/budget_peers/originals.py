"""A case's float model and its samples, made with timm and transformers alone."""

from pathlib import Path

import torch
from PIL import Image

TOKENS = 32


class First(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[0]


class Pooled(First):
    def forward(self, ids, mask):
        total = (super().forward(ids, mask) * mask[..., None]).sum(1)
        return torch.nn.functional.normalize(total / mask.sum(1, keepdim=True))


def original(case):
    """Gives the model, and a function from a folder of photos or a text file to its inputs."""
    if case["kind"] == "timm":
        import timm
        from safetensors.torch import load_file

        model = timm.create_model(case["name"])
        model.load_state_dict(load_file(case["weights"]))
        transform = timm.data.create_transform(224, interpolation="bicubic", crop_pct=0.875)
        return model.eval(), lambda folder: ((transform(it)[None],) for it in photos(folder))
    import transformers

    if case["kind"] == "vit":
        model = transformers.AutoModelForImageClassification.from_pretrained(case["hub"])
        process = transformers.AutoImageProcessor.from_pretrained(case["hub"])
        return First(model).eval(), lambda folder: (
            (process(it, return_tensors="pt").pixel_values,) for it in photos(folder)
        )
    tokenize = transformers.AutoTokenizer.from_pretrained(case["hub"])

    def texts(file):
        for line in Path(file).read_text().splitlines():
            made = tokenize(
                line, padding="max_length", max_length=TOKENS, truncation=True, return_tensors="pt"
            )
            yield made.input_ids, made.attention_mask

    return Pooled(transformers.AutoModel.from_pretrained(case["hub"])).eval(), texts


def photos(folder):
    files = (it for it in Path(folder).rglob("*") if it.suffix.lower() in (".jpg", ".jpeg"))
    return (Image.open(it).convert("RGB") for it in sorted(files))

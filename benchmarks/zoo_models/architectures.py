"""Real architectures and their samples. This file runs in the worker."""

import tempfile
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torchvision import models, transforms

TOKENS = 16


class _Halved:
    """The build gets every second item, and the check the others."""

    def __len__(self):
        return len(self.items) // 2

    def __getitem__(self, index):
        return self.load(self.items[2 * index]), None

    def unseen(self):
        return map(self.load, self.items[1::2])


class Photos(_Halved):
    def __init__(self, root, side):
        self.items = sorted(root.glob("*.JPEG"))
        normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        crop = [transforms.Resize(side), transforms.CenterCrop(side)]
        self.prepare = transforms.Compose([*crop, transforms.ToTensor(), normalize])

    def load(self, file):
        with Image.open(file) as photo:
            return self.prepare(photo.convert("RGB"))[None]


class Sentences(_Halved):
    def __init__(self, root, tokenizer):
        from tokenizers import Tokenizer

        self.items = next(root.iterdir()).read_text().splitlines()
        self.tokenizer = Tokenizer.from_file(str(tokenizer))
        self.tokenizer.enable_padding(length=TOKENS)
        self.tokenizer.enable_truncation(TOKENS)

    def load(self, line):
        encoded = self.tokenizer.encode(line)
        return torch.tensor([encoded.ids]), torch.tensor([encoded.attention_mask])


def _settled(model, photos, side):
    """Seeded weights with real batch statistics keep activations at a trained network's scale."""
    batch = torch.cat([Photos(photos, side)[index][0] for index in range(16)])
    for layer in model.eval().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            layer.reset_running_stats()
            nn.init.constant_(layer.bias, 1.0)  # with less, each layer amplifies any rounding
            layer.train()
    with torch.no_grad():
        model(batch)
    return model.eval()


def from_torchvision(name, photos, side, **options):
    torch.manual_seed(0)
    return _settled(models.get_model(name, weights=None, **options), photos, side)


def from_timm(name, photos=None, side=None, checkpoint=None, **options):
    import timm

    torch.manual_seed(0)
    model = timm.create_model(name, **options)
    if not checkpoint:
        return _settled(model, photos, side)
    model.load_state_dict(load_file(checkpoint))
    return model


class FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.inner = model

    def forward(self, first, mask=None):
        return self.inner(first, **({} if mask is None else {"attention_mask": mask}))[0]


def from_transformers(name, config, checkpoint):
    import transformers

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").symlink_to(config)
        Path(folder, "model.safetensors").symlink_to(checkpoint)
        model = getattr(transformers, name).from_pretrained(folder)
    model.config.use_cache = False
    return FirstOutput(model)

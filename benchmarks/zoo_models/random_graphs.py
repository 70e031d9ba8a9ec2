"""Small models made of random steps, each from a seed. This file runs in the worker."""

import random

import torch
from torch import nn
from torch.nn import functional

SIDE = 12


class Step(nn.Module):
    def __init__(self, compute, **parts):
        super().__init__()
        self.compute = compute
        for name, part in parts.items():
            (self.register_buffer if torch.is_tensor(part) else self.add_module)(name, part)

    def forward(self, x):
        return self.compute(self, x)


def _normalized(width):
    norm = nn.BatchNorm2d(6)
    norm.running_mean.normal_(0, 0.2)
    norm.running_var.uniform_(0.3, 1.5)
    return nn.Sequential(nn.Conv2d(width, 6, 3, padding=1, bias=False), norm, nn.ReLU6())


def _tokens(x):
    return x.flatten(2).transpose(1, 2)


def _picture(tokens, like):
    return tokens.transpose(1, 2).reshape(1, -1, *like.shape[2:])


def _attend(step, x):
    q, k, v = step.qkv(_tokens(x)).chunk(3, -1)
    return _picture((q @ k.mT * 0.5 + step.mask).softmax(-1) @ v, x) + step.skip(x)


def _attend_causally(step, x):
    q, k, v = step.qkv(_tokens(x))[:, None].chunk(3, -1)
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return _picture(mixed[:, 0], x) + step.skip(x)


def _choices(pick, c, h, w):
    """Each makes a step for `c` channels of `h` by `w`."""
    conv, n = nn.Conv2d, pick([4, 6, 8])
    activations = [nn.ReLU, nn.GELU, nn.SiLU, nn.Hardswish, nn.Tanh, nn.LeakyReLU, nn.ELU, nn.PReLU]
    steps = [
        lambda: conv(c, n, pick([1, 3]), padding=1),
        lambda: conv(c, n, pick([2, 3, (4, 1)]), padding="same"),
        lambda: conv(c, c, 3, padding=2, dilation=2, groups=c),
        lambda: conv(c, n, 3, padding=1, padding_mode=pick(["reflect", "replicate"])),
        lambda: _normalized(c),
        lambda: pick(activations)(),
        lambda: pick(activations)(),
        lambda: nn.GroupNorm(1, c),
        lambda: nn.InstanceNorm2d(c, affine=True),
        lambda: nn.LayerNorm(w),
        lambda: nn.Linear(w, pick([6, 10])),
        lambda: nn.ZeroPad2d((1, 0, 2, 1)),
        lambda: nn.ConstantPad2d(1, 0.5),
        lambda: nn.AvgPool2d(3, 1, 1),
        lambda: Step(lambda s, x: x + s.conv(x).relu(), conv=conv(c, c, 3, padding=1)),
        lambda: Step(lambda s, x: s.conv(s.conv(x).tanh()), conv=conv(c, c, 3, padding=1)),
        lambda: Step(lambda s, x: x * s.conv(x.mean((2, 3), True)).sigmoid(), conv=conv(c, c, 1)),
        lambda: Step(lambda s, x: torch.cat([s.conv(x), x], 1), conv=conv(c, 2, 1)),
        lambda: Step(
            lambda s, x: torch.cat([s.conv(x), torch.ones_like(x[:, :1])], 1), conv=conv(c, n, 1)
        ),
        lambda: Step(lambda s, x: x.transpose(2, 3)),
        lambda: Step(lambda s, x: x.flip(3) - x.roll(1, 2)),
        lambda: Step(lambda s, x: (x * 2).softmax(1) * 4),
        lambda: Step(lambda s, x: torch.where(x > 0.1, x, x * 0.3)),
        lambda: Step(lambda s, x: x * (x > -0.2).float()),
        lambda: Step(lambda s, x: x / (x.square().mean(1, True) + 0.5).sqrt()),
        lambda: Step(lambda s, x: x.clamp(-0.8, 1.2) + x.abs() * 0.2),
        lambda: Step(lambda s, x: x.cumsum(3) * 0.3),
        lambda: Step(lambda s, x: x - x.amax(1, True)),
        lambda: Step(lambda s, x: functional.glu(s.conv(x), 1), conv=conv(c, 2 * n, 1)),
        lambda: Step(
            lambda s, x: torch.einsum("bchw,cd->bdhw", x, s.mix), mix=torch.randn(c, n) / 2
        ),
    ]
    if min(h, w) >= 8:
        steps += [
            lambda: conv(c, n, 3, stride=2),
            lambda: nn.MaxPool2d(3, 2, 1),
            lambda: Step(lambda s, x: functional.max_pool2d(x, 2)),
            lambda: nn.AdaptiveAvgPool2d(4),
            lambda: Step(lambda s, x: x[:, :, 1:-1, ::2]),
        ]
    if max(h, w) <= 8:
        future = torch.full((h * w, h * w), pick([-torch.inf, -1e4])).triu(1)
        steps += [
            lambda: nn.ConvTranspose2d(c, n, 2, 2),
            lambda: nn.Upsample(scale_factor=2, mode=pick(["nearest", "bilinear"])),
            lambda: nn.Sequential(conv(c, 8, 1), nn.PixelShuffle(2)),
            lambda: Step(_attend, qkv=nn.Linear(c, 3 * n), skip=conv(c, n, 1), mask=future),
            lambda: Step(_attend_causally, qkv=nn.Linear(c, 3 * n), skip=conv(c, n, 1)),
        ]
    return steps


def _ending(pick, c, h, w):
    return pick(
        [
            lambda: nn.Identity(),
            lambda: nn.Sequential(nn.Flatten(), nn.Linear(c * h * w, 10)),
            lambda: Step(lambda s, x: s.conv(x).argmax(1), conv=nn.Conv2d(c, 3, 1, bias=False)),
            lambda: Step(lambda s, x: {"map": x.sigmoid(), "rows": x.sum(3)}),
            lambda: Step(lambda s, x: s.head(x.flatten(1)).topk(5), head=nn.Linear(c * h * w, 30)),
            lambda: Step(lambda s, x: s.gru(x.mean(2))[0], gru=nn.GRU(w, 6, batch_first=True)),
        ]
    )()


def _form(seed):
    """The side of the input, and whether it is a camera's bytes."""
    generator = random.Random(f"input {seed}")
    return generator.choice([6, SIDE]), generator.random() < 0.15


def sample(seed):
    side, is_bytes = _form(seed)
    if is_bytes:
        return torch.randint(256, (1, side, side, 3), dtype=torch.uint8)
    return torch.randn(1, 3, side, side)


def build(seed):
    torch.manual_seed(seed)
    generator, model = random.Random(seed), nn.Sequential()
    if _form(seed)[1]:
        model.append(Step(lambda s, x: x.permute(0, 3, 1, 2).float() / 64 - 2))

    def shape():
        return model.eval()(sample(seed)).shape[1:]

    model.append(nn.Conv2d(3, 4, 3, padding=1))
    for _ in range(generator.randint(2, 6)):
        model.append(generator.choice(_choices(generator.choice, *shape()))())
    return model.append(_ending(generator.choice, *shape())).eval()


class Samples:
    def __init__(self, root, seed):
        self.seed = seed

    def __len__(self):
        return 200

    def __getitem__(self, index):
        torch.manual_seed(index)
        return sample(self.seed), None

    def unseen(self):
        return (self[len(self) + index][0] for index in range(16))

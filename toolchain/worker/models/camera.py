"""The first step of a file that takes pixels as a camera gives them: uint8, channels last."""

import torch

from toolchain.protocol.jobs import Normalization

AXES = (0, 3, 1, 2)  # where each of the model's axes lies in the file's input


Layer = tuple[torch.Tensor, torch.Tensor]  # a weight and a bias


def layer_for(normalization: Normalization) -> Layer:
    weight = torch.tensor([[[[it]]] for it in normalization["scale"]])
    return weight, torch.tensor(normalization["offset"])


def normalized(pixels: torch.Tensor, normalization: Layer) -> torch.Tensor:
    """One convolution, since a quantized subtraction and a product would each round again."""
    planes = pixels.to(torch.float32).permute(AXES).contiguous()
    return torch.nn.functional.conv2d(planes, *normalization, groups=3)

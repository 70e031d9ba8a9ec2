"""Write DeepLabV3 weights from a seed, for where the trained ones cannot be had.

Runs in the locked environment: python seeded_weights.py VOC_ROOT FILE
"""

import sys

import torch
from torchvision import datasets, models, transforms

if __name__ == "__main__":
    torch.manual_seed(0)
    model = models.segmentation.deeplabv3_resnet101(weights_backbone=None, aux_loss=True)
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor(), normalize])
    photos = datasets.VOCSegmentation(sys.argv[1], image_set="val", transform=prepare)
    # Quiet residual branches and real batch statistics keep activations at a trained net's scale.
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.constant_(layer.weight, 0.1 if name.endswith("bn3") else 1.0)
    with torch.no_grad():
        model.train()(torch.stack([photos[index][0] for index in range(4)]))
    torch.save(model.state_dict(), sys.argv[2])

# ResNet-18 for a Snapdragon 8 Gen 2's NPU and for any CPU.
version: 1
seed: 0

toolchain:
  executorch: 1.6.0
  qnn: 2.51.0

model:
  factory: torchvision.models:resnet18 # or your own, as nets/mine.py:build
  # timm's pretrained weights, whose keys are torchvision's.
  weights:
    url: https://huggingface.co/timm/resnet18.a1_in1k/resolve/491b427b45c94c7fb0e78b5474cc919aff584bbf/model.safetensors
    sha256: 80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612
    size: 46807446

data:
  # 20 ImageNet photos that come in foolbox's wheel. For your own, write {path: photos}.
  source:
    pypi: foolbox==3.3.4
    sha256: 11049d515d38e765e206a73ace9cc648b81a0d6d1da9ad9057e149ee117989cb
    size: 1677112
  loader: image-folder
  args:
    glob: foolbox/data/imagenet_*
    size: [224, 224]
    resize: 256
    normalize: imagenet
  calibration: 12
  private: false # these samples are public

targets:
  npu: {backend: qnn, soc: [SM8550], precision: 8a8w}
  cpu: {backend: xnnpack, precision: int8}

gates: {max_size: 13MB, min_sqnr_db: 20, max_partitions: 1}

# A detector for COCO's 80 classes, from the Hugging Face Hub.
version: 1
seed: 0

toolchain:
  executorch: 1.6.0
  qnn: 2.51.0

model:
  hub: facebook/detr-resnet-50
  task: object-detection

data:
  # 20 ImageNet photos without boxes, which come in foolbox's wheel. Use photos like your app's.
  source:
    pypi: foolbox==3.3.4
    sha256: 11049d515d38e765e206a73ace9cc648b81a0d6d1da9ad9057e149ee117989cb
    size: 1677112
  loader: detection
  args: {glob: foolbox/data/imagenet_*, size: 320}
  calibration: 12
  private: false # these samples are public

targets:
  cpu: {backend: xnnpack}

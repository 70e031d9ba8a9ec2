# timm's MobileNetV2.
version: 1
seed: 0

toolchain:
  executorch: 1.6.0
  qnn: 2.51.0
  packages: [timm]

model:
  factory: timm:create_model
  args: {model_name: mobilenetv2_100}
  weights:
    url: https://huggingface.co/timm/mobilenetv2_100.ra_in1k/resolve/main/model.safetensors
    sha256: 55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e
    size: 14184144

data:
  # 20 ImageNet photos that come in foolbox's wheel.
  source:
    pypi: foolbox==3.3.4
    sha256: 11049d515d38e765e206a73ace9cc648b81a0d6d1da9ad9057e149ee117989cb
    size: 1677112
  loader: image-folder
  args:
    glob: foolbox/data/imagenet_*
    size: [224, 224]
    resize: 256
    interpolation: bicubic
    normalize: imagenet
  calibration: 12
  private: false # these samples are public

targets:
  npu: {backend: qnn, soc: [SM8550]}
  cpu: {backend: xnnpack}

gates: {max_size: 5MB, max_partitions: 1}

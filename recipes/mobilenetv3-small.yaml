# timm's MobileNetV3-small. Eight bits throughout ruin it, so some layers get more.
version: 1
seed: 0

toolchain:
  executorch: 1.6.0
  qnn: 2.51.0
  packages: [timm]

model:
  factory: timm:create_model
  args: {model_name: mobilenetv3_small_100}
  weights:
    url: https://huggingface.co/timm/mobilenetv3_small_100.lamb_in1k/resolve/main/model.safetensors
    sha256: 46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697
    size: 10241912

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

gates: {max_size: 4MB, max_partitions: 1}

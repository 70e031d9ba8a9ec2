version: 1
name: format-1
seed: 0
toolchain:
  executorch: '1.6.0'
  packages: []
  indexes: []
  onednn: true
  qnn:
    pypi: onnxruntime-qnn==2.7.0
    sha256: '6feb735e2910127febd9c24c1be0f541bcaf688a90028b7efe55d12aca214c13'
    size: 100548566
    version: '2.51.0'
include: []
model:
  args: {in_channels: 3, out_channels: 2, kernel_size: 1}
  files: {}
  factory: torch.nn:Conv2d
  slices: {}
data:
  args:
    size: [4, 4]
    normalize:
      mean: [0.0, 0.0, 0.0]
      std: [1.0, 1.0, 1.0]
    resize: null
    interpolation: bilinear
    glob: null
    labels: null
  files: {}
  source:
    path: data
    sha256: '164f83d5b26174b4dd6fa6ed240aa7317cf33169707d178a90ca3525dc0fffa3'
  loader: image-folder
  calibration: 4
  evaluation: 2
targets:
  cpu:
    backend: xnnpack
    soc: []
    per_channel: true
    overrides: []
    repairs: {biases: true, casts: true}
    gates: {}
gates: {}
limits: {open_files: 1024, memory: 12884901888, stage_timeout: 1800.0, stall_timeout: 300.0}

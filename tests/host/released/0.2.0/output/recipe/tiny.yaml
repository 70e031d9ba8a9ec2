version: 1
name: tiny
seed: 0
toolchain:
  executorch: '1.6.0'
  packages: []
  indexes: []
  onednn: true
  cuda: false
  qnn:
    pypi: onnxruntime-qnn==2.7.0
    sha256: '6feb735e2910127febd9c24c1be0f541bcaf688a90028b7efe55d12aca214c13'
    size: 100548566
    version: '2.51.0'
include: []
python_path: []
model:
  args: {in_channels: 3, out_channels: 2, kernel_size: 1}
  files: {}
  factory: torch.nn:Conv2d
  slices: {}
  constants: {}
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
    pixels: float
  files: {}
  source:
    url: ['http://127.0.0.1:8731/noise.zip']
    sha256: '2f420a531cae074d7c1ad9854d4d1f4a869ad13c2031a20801a57e579234f9b6'
  loader: image-folder
  calibration: 4
  evaluation: 2
  private: false
targets:
  cpu:
    backend: xnnpack
    soc: []
    precision: int8
    per_channel: true
    group_size: 32
    keep_at_8_bits: 0.33
    overrides: []
    sizes: []
    share_weights: false
    repairs: {biases: true, casts: true, masks: true, padding: true, shared_layers: true, constants: true,
      rewrites: true, stamps: true, cpu_fallback: true}
    gates: {}
gates: {}
limits: {open_files: 1024, memory: 12884901888, stage_timeout: 1800.0, stall_timeout: 300.0, calls: 10000}
app: {}

version: 1
model:
  factory: torch.nn:Conv2d
  args: {in_channels: 3, out_channels: 2, kernel_size: 1}
data:
  source: {url: "http://127.0.0.1:8731/noise.zip"}
  loader: image-folder
  args: {size: [4, 4], normalize: {mean: [0, 0, 0], std: [1, 1, 1]}}
  calibration: 4
  evaluation: 2
targets:
  cpu: {backend: xnnpack, precision: int8}

# A streaming voice detector, and an example of two methods that share state.
version: 1
seed: 0

toolchain:
  executorch: 1.6.0
  qnn: 2.51.0

model:
  factory: silero/detector.py:build
  driver: silero/detector.py:drive
  methods:
    listen: {inputs: [chunk]}
    reset: {inputs: []}
  constants: {get_sample_rate: 16000, get_chunk_size: 512}
  files:
    # The weights are the Silero Team's, under the MIT licence.
    package:
      pypi: silero-vad==6.3
      sha256: 4ac390372ab796e13051684f3f61bb87e2ee49ed947626285f4d55a19e6a3b90
      size: 7169709

data:
  # The 30 s sample of pyannote.audio (MIT licence), with its speaker turns.
  # Calibrate on audio like your own.
  source:
    pypi: pyannote-audio==4.2.0
    sha256: 8ad0b9e4d7dacbe2d9bc20871d0435379edd0a8a6f257e7bb92bebf3e0f47fc3
    size: 897591
  loader: silero/conversation.py:clips
  args: {chunks: 31}
  metric: silero/conversation.py:percent_right
  calibration: 18
  evaluation: 12
  private: false # these samples are public

targets:
  npu: {backend: qnn, soc: [SM8550], precision: fp16}
  cpu: {backend: xnnpack, precision: fp32}

gates: {max_metric_drop: 1, min_sqnr_db: 25}

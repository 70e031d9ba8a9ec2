# A sentence embedder with two int32 inputs, and an example of a model and a loader of your own.
version: 1
seed: 0

toolchain:
  executorch: 1.6.0
  qnn: 2.51.0
  packages: [transformers]

model:
  factory: minilm/embedder.py:build
  files:
    config:
      url: https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2/resolve/main/config.json
      sha256: 953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41
  weights:
    url: https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2/resolve/main/model.safetensors
    sha256: 53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db
    size: 90868376

data:
  # 48 model-written sentences. Calibrate on text like your own.
  source: {path: minilm/sentences.txt}
  loader: minilm/sentences.py:Sentences
  args: {tokens: 32}
  files:
    tokenizer:
      url: https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2/resolve/main/tokenizer.json
      sha256: be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037
  calibration: 40
  private: false # these samples are public

targets:
  npu: {backend: qnn, soc: [SM8550], precision: 16a8w}
  cpu: {backend: xnnpack, precision: int8-dynamic}

# For vectors of unit length, 17 dB is a cosine of 0.99.
gates: {min_sqnr_db: 17}

# A sentiment classifier from the Hugging Face Hub, without a line of Python.
version: 1
seed: 0

toolchain:
  executorch: 1.6.0
  qnn: 2.51.0

model:
  hub: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  task: text-classification

data:
  # 220 model-written, model-labelled sentences. Use text like your own.
  source: {path: distilbert/reviews.csv}
  loader: text
  args: {tokens: 32}
  calibration: 20
  private: false # these samples are public

targets:
  cpu: {backend: xnnpack, precision: 8da8w, embeddings: int8}

gates: {max_size: 72MB, max_metric_drop: 1}

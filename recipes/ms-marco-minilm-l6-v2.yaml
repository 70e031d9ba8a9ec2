# A reranker from the Hugging Face Hub. It scores how well a passage answers a query.
version: 1
seed: 0

toolchain:
  executorch: 1.6.0
  qnn: 2.51.0

model:
  hub: cross-encoder/ms-marco-MiniLM-L6-v2
  task: text-ranking

data:
  # 60 model-written, model-labelled queries, each with a passage that answers it and one that
  # does not. Use pairs like your own.
  source: {path: reranker/pairs.csv}
  loader: text
  args: {tokens: 64, ignore_columns: [answer]}
  calibration: 28
  private: false # these samples are public

targets:
  npu: {backend: qnn, soc: [SM8550]}
  cpu: {backend: xnnpack}

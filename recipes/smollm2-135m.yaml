# A language model for ExecuTorch's TextLLMRunner, which also needs assets/tokenizer.json.
version: 1
seed: 0

toolchain:
  executorch: 1.6.0

model:
  hub: HuggingFaceTB/SmolLM2-135M-Instruct
  task: text-generation
  args: {context: 512}

data:
  # 44 model-written paragraphs. Use text like your own.
  source: {path: smollm2/paragraphs.txt}
  loader: text
  args: {tokens: 64}
  calibration: 8
  private: false # these samples are public

targets:
  cpu:
    backend: xnnpack
    precision: 8da8w
    embeddings: int8
    gates: {max_kl: 0.05}
  small:
    backend: xnnpack
    precision: 8da4w
    embeddings: int8
    gates: {max_size: 125MB, max_kl: 0.25}

# A chat model for the NPU and the CPU. Try it with `ptebuild run`.
version: 1
seed: 0

toolchain:
  executorch: 1.6.0

model:
  hub: HuggingFaceTB/SmolLM2-135M-Instruct
  task: text-generation
  args: {context: 512}

data:
  # 38 model-written chats. Use chats like your app's.
  source: {path: smollm2/chats.jsonl}
  loader: text
  calibration: 16
  private: false # these samples are public

targets:
  npu: {backend: qnn, soc: [SM8650]}
  cpu: {backend: xnnpack}

# Speech recognition as two methods, `encode` and `decode`.
version: 1
seed: 0

toolchain:
  executorch: 1.6.0

model:
  hub: openai/whisper-tiny
  task: automatic-speech-recognition
  args: {language: en}

data:
  # Five clips from LibriVox; see whisper/CREDITS.md. Use recordings like your own.
  source: {path: whisper/clips}
  loader: audio-folder
  calibration: 1
  private: false # these samples are public

targets:
  cpu: {backend: xnnpack, precision: 8da8w, embeddings: int8}

gates: {max_size: 65MB, max_metric_drop: 2}

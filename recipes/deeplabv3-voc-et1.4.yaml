# DeepLabV3 on ExecuTorch 1.4.0. Qualcomm publishes no hash for this SDK, so the recipe has no
# lock: the first download makes one.
extends: deeplabv3-voc

toolchain:
  executorch: 1.4.0
  torch: 2.13.0
  torchvision: 0.28.0
  qnn: 2.37.0.250724

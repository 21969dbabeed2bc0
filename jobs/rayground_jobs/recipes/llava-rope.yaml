# The RULER paper's model from scratch, with LLaVA's one-axis positions (appendix A.1). It had 8 H100s.
# --captions is LLaVA-558K, and --data is UGround.
extends: qwen25
model: compose
stages: [align, sft]
compose:
  vision: google/siglip-so400m-patch14-384
  decoder: Qwen/Qwen2.5-7B-Instruct
  positions: rope
  axes: 2
format: {max_pixels: 1285956}  # nine tiles of 378 x 378
align:
  epochs: 1
  images_per_step: 64
  learning_rate: 1.0e-3
  zero: 2
  offload: true
  token_budget: 8192
  gradient_checkpointing: true
sft:
  images_per_step: 32
  lora_rank: 16
  train_projector: true
  zero: 2
  offload: true

# The RULER paper's fine-tuning of Qwen2.5-VL on UGround, without marks (appendix A.2). It had 8 H100s.
model: Qwen/Qwen2.5-VL-7B-Instruct
stages: [sft]
format:
  name: uground
  request: 'Where is "{description}"? Answer with its pixel coordinates as (x, y).'  # The paper prints no prompt.
  space: pixels
  min_pixels: 784
  max_pixels: 2097152  # The paper says 50176, which would shrink 1080p to 280 x 168.
sft:
  epochs: 1
  images_per_step: 128
  learning_rate: 1.0e-5
  schedule: cosine
  warmup: 0.03
  zero: 3
  token_budget: 16384
  gradient_checkpointing: true
  best_by: point_accuracy

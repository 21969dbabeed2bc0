# Qwen3-VL-2B on labels from the decks' own structure, with no judge or teacher. One GPU of 80 GB is enough.
model: Qwen/Qwen3-VL-2B-Instruct
sft:
  epochs: 1
  learning_rate: 1.0e-5
  token_budget: 8192
grpo:
  epochs: 1
  items_per_image: 4  # 32 prompts a step, from 8 slides
  gradient_checkpointing: true  # On one GPU, the rollout engine needs room too.
  learning_rate: 1.0e-6

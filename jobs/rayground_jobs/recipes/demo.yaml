# A tiny model, built on the spot, learns generated slides on a CPU.
model: tiny
precision: fp32
engine: {name: torch, max_tokens: 24}
sft:
  steps: 2000
  workers: 1
  optimizer: muon
  zero: 0
  learning_rate: 2.5e-3
  schedule: linear
  warmup: 0.02
  leading_weight: 10
  validation_images: 100
grpo:
  steps: 250
  workers: 1
  images_per_step: 6
  samples: 8
  staleness: 0
  temperature: 0.5
  optimizer: muon
  zero: 0
  learning_rate: 3.0e-4
  schedule: linear
  warmup: 0.05
  validation_images: 200

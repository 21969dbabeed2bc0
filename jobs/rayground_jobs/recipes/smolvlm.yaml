# Pretrained SmolVLM on your own decks, sized for about 30 minutes on 2 cores. With a GPU, raise
# the steps, drop the limits on images, and set format.max_pixels to 1048576.
model: HuggingFaceTB/SmolVLM-256M-Instruct
format:
  name: slides
  max_pixels: 262144  # one 512 px tile
engine: {name: vllm, max_tokens: 56}
eval: {images: 12, baseline: true}
sft:
  steps: 70
  images_per_step: 2
  items_per_image: 6
  learning_rate: 2.0e-4
  freeze_vision: true
  zero: 0
  checkpoint_every: 35
  validation_images: 4
grpo:
  steps: 8
  images_per_step: 2
  items_per_image: 4
  temperature: 0.7
  learning_rate: 5.0e-6
  freeze_vision: true
  zero: 0
  checkpoint_every: 4
  validation_images: 4

# granite-docling on your decks and on synthetic slides, on a CPU or a GPU. The vision encoder stays frozen, so it
# runs once for each slide. The split settings define the real-deck task of docs/performance.md.
model: ibm-granite/granite-docling-258M
format: {name: doctags}
engine: {name: torch}
ingest: {test_share: 0.2, validation_share: 0.15, split_seed: 200}
synthetic: {slides: 1200, share: 0.8}
sft:
  steps: 800
  images_per_step: 2
  items_per_image: 12
  learning_rate: 2.0e-4
  schedule: linear
  warmup: 0.02
  coordinate_sigma: 2
  freeze_vision: true
  freeze_projector: true
  freeze_embeddings: true
  checkpoint_every: 200
  validation_images: 48
  best_by: point_accuracy
grpo:
  steps: 20
  images_per_step: 2
  items_per_image: 8
  learning_rate: 5.0e-6
  temperature: 0.7
  freeze_vision: true
  freeze_projector: true
  freeze_embeddings: true
  checkpoint_every: 20
  validation_images: 48

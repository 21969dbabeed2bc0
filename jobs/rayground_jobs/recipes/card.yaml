# The slide model card's final run: teachers' labels, full SFT, then GRPO on three rewards. It had 8 H100s.
# The card does not name its Qwen3-VL's size, nor its SFT settings.
model: Tongyi-MAI/MAI-UI-2B
stages: [label, sft, grpo]
format: {name: slides}
teachers:
  - {model: inclusionAI/UI-Venus-1.5-30B-A3B, format: ui-venus-1.5, vllm: {quantization: fp8}}
  - {model: inclusionAI/UI-Venus-1.5-8B, format: ui-venus-1.5, vllm: {quantization: fp8}}
  - {model: Tongyi-MAI/MAI-UI-8B, format: mai-ui, vllm: {quantization: fp8}}
label: {selector: ensemble, min_score: 1, keep_existing: false}
eval: {judge: true}
sft:
  epochs: 1
  learning_rate: 1.0e-5
  token_budget: 8192
  keep_checkpoints: 5
grpo:
  epochs: 1
  images_per_step: 8
  items_per_image: 4  # 32 prompts a step
  samples: 4
  learning_rate: 1.0e-6
  kl_weight: 0
  rewards: {judge: 1, iou: 1, centre_consistency: 1}
  keep_checkpoints: 5  # one at each 20%
  workers: 4
  rollout_actors: 2
  judge_actors: 2

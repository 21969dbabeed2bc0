# The RULER paper's fine-tuning of Qwen2.5-VL, with marks.
extends: qwen25
format: {ruler: 8}

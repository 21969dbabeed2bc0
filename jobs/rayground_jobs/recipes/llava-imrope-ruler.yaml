# The RULER paper's model from scratch, with I-MRoPE and marks.
extends: llava-imrope
format: {ruler: 8}

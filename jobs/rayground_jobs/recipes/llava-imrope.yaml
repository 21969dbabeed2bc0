# The RULER paper's model from scratch, with I-MRoPE.
extends: llava-rope
compose: {positions: imrope}

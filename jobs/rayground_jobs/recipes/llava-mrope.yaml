# The RULER paper's model from scratch, with MRoPE.
extends: llava-rope
compose: {positions: mrope}

"""One learner for SFT and GRPO. The losses and the optimizer import without Ray or DeepSpeed."""

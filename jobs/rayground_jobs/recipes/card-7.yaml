# The model card's experiment 7: as 6, plus mean IoU over the pool.
extends: card-8
grpo: {rewards: {judge: 1, iou: 1}}

# The model card's experiment 1: SFT on the best single teacher's labels of score 4.
extends: card-2
label: {selector: top1}

# The model card's experiment 2: SFT on the ensemble's labels of score 4.
extends: card-3
label: {min_score: 4}

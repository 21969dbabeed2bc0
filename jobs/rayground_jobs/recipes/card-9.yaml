# The model card's experiment 9: as 8, on experiment 5's labelled data.
extends: card
stages: [grpo]
model: null

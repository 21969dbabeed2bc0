# The model card's experiment 5: as 3, on all nine training shards.
extends: card
stages: [label, sft]

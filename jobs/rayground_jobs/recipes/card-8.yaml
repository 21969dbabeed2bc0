# The model card's experiment 8: as 7, plus centre consistency.
extends: card-9

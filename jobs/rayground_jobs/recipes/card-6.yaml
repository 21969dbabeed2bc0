# The model card's experiment 6: GRPO on the judge's score. Give experiment 5's export as --model, and 3's labelled data.
extends: card-8
grpo: {rewards: {judge: 1}}

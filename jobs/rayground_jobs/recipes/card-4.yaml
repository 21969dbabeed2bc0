# The model card's experiment 4: as 3, with a teacher's reasoning before each answer.
extends: card-3
label: {reasoning: true}
format: {reasoning: true, max_tokens: 320}

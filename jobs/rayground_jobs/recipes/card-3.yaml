# The model card's experiment 3: SFT on the ensemble's labels of scores 1 to 4.
extends: card-5
ingest: {shards: [train1, test1]}

"""Data sets and their sources. Nothing here imports torch."""

"""Engines turn images and descriptions into completions, for rollouts, evaluation and serving."""

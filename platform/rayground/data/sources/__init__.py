"""Readers for everything that `ingest` takes. `discovery` picks one for each file."""

"""Python's cycle collector, in the processes that are Rayground's own."""

import gc


def collect_rarely() -> None:
    """At the default threshold of 700, a quarter of the time to import torch and transformers is collection."""
    gc.set_threshold(50_000)

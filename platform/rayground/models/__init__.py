"""Answer formats, model families and prefix-tree packing. Needs only torch and transformers."""

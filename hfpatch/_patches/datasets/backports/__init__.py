"""Faults of `map` and `load_dataset`. Each patch is one file that imports the engine alone."""

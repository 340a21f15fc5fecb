"""The patches for accelerate, transformers, torch and tensorflow-datasets."""

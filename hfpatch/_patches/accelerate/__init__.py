"""The patch for accelerate, and for the copy of its seam in transformers."""

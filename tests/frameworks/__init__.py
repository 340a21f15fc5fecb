"""The data preparation of real frameworks."""

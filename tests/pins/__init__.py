"""Releases that were installed with no pin but their own."""

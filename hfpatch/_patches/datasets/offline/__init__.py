"""Loads on nodes that have no network."""

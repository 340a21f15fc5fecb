"""Exclusion between processes on any host, built on rename alone, and what is done under it."""

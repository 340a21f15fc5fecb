"""Real objects in mapped functions."""

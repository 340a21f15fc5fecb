"""cache-lock: the files that transforms and `save_to_disk` write."""

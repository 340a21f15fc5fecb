"""stable-fingerprint: the hashes that name cache files."""

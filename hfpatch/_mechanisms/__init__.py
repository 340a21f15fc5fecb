"""How the cures work. None imports another, `host` aside, or the engine, or a patched library."""

"""How the cures work. Nothing here imports the engine or a patched library."""

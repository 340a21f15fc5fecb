"""An old `datasets` beside newer releases of what it imports."""

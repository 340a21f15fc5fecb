"""An old `datasets` among newer dependencies and data. A patch is one file, on the engine alone."""

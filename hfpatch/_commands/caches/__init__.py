"""`hfpatch cache` and `hfpatch clean`, which read a cache folder."""

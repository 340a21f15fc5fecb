"""`hfpatch why` and `hfpatch report`, which read a journal."""

"""Generated scripts, run on stock and with hfpatch, and compared in all that a program can see."""

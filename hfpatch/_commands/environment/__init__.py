"""`hfpatch check`: whether this environment can work, and what would mend it."""

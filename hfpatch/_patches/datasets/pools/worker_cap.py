"""worker-cap: `num_proc` still decides the shards, but only the usable CPUs' worth run at once.

Stock starts `num_proc` processes, and each unpickles the function for itself. Lowering `num_proc`
instead would move batch boundaries and so change the data. The pool asks `cap.py` for the number.
"""

from hfpatch._patches.datasets.pools import pool

CHANGES = {"datasets": pool.hooks}

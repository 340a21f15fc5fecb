"""worker-cap: `num_proc` still decides the shards, but only the usable CPUs' worth run at once.

Stock starts `num_proc` processes, and each unpickles the function for itself. Lowering `num_proc`
instead would move batch boundaries and so change the data. The cap is set in `_datasets_pools._plan`.
"""

from hfpatch._engine.patch import Patch
from hfpatch._patches import _datasets, _datasets_pools

PATCH = Patch(
    name="worker-cap",
    cures="num_proc above the usable CPUs",
    targets=(_datasets.target(_datasets_pools.hooks),),
)

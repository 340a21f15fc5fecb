"""worker-watch: a worker that dies, raises, sticks or loses its rank is noticed and explained.

Stock hangs or says "abruptly died" with no cause, waits for the other shards before it raises,
and leaves the workers of a killed rank running. `_datasets_pools._plan` turns the watching on.
"""

from hfpatch._engine.patch import Patch
from hfpatch._patches import _datasets, _datasets_pools

PATCH = Patch(
    name="worker-watch",
    cures="dead, failing, stuck and orphaned workers",
    upstream="https://github.com/huggingface/datasets/pull/5976",
    targets=(_datasets.target(_datasets_pools.hooks),),
)

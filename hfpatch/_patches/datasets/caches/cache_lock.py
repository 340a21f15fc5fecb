"""cache-lock: processes that ask for the same cached transform compute it once, together.

Stock checks whether the cache file exists, writes a temporary file and moves it into place, with
no lock. Every rank does the work and replaces the others' file, and a file that was cut short is
taken for whole. Those three steps go through a `Transform` here, which leases the file.
"""

from hfpatch._patches.datasets import shards
from hfpatch._patches.datasets.caches import save_to_disk, transforms

CHANGES = {
    "datasets": lambda release: [
        *transforms.hooks(release),
        *shards.hooks(release),
        *save_to_disk.hooks(release),
    ]
}

"""Every patch: where its file is, what it cures, and where it applies. The order does not matter."""

from hfpatch._engine.gates import Needs, Patch, Target

_DATASETS = Target("datasets", "datasets", (2, 0), 5)
_TORCH = Target("torch", "torch", (1, 13), 2)

_PATCHES = (
    Patch(
        "pool-exit",
        "hfpatch._patches.datasets.pools",
        "the hang on leaving a process pool",
        (_DATASETS,),
        included_in=("worker-cap", "worker-watch"),
    ),
    Patch("worker-cap", "hfpatch._patches.datasets.pools", "num_proc above the usable CPUs", (_DATASETS,)),
    Patch(
        "worker-watch",
        "hfpatch._patches.datasets.pools",
        "dead, failing, stuck and orphaned workers",
        (_DATASETS,),
        included_in=("pool-exit", "worker-cap"),
        included="a pool that does not hang on a dead or failing worker",
    ),
    Patch(
        "cache-lock",
        "hfpatch._patches.datasets.caches",
        "races and repeated work in map and the other cached transforms",
        (_DATASETS,),
    ),
    Patch(
        "build-lock",
        "hfpatch._patches.datasets.builds",
        "races in downloading, extracting and building",
        (_DATASETS,),
    ),
    Patch(
        "stable-fingerprint",
        "hfpatch._patches.datasets.fingerprints",
        "ranks that disagree on, or collide in, a cache key",
        (
            _DATASETS,
            Target(
                "transformers",
                "transformers.tokenization_utils_fast",
                (4, 0),
                5,
                (Needs("transformers", before=(5,)),),
                auxiliary=True,
            ),
            Target("transformers", "transformers.tokenization_utils_tokenizers", (5, 0), 5, auxiliary=True),
        ),
    ),
    Patch(
        "main-first",
        "hfpatch._patches.accelerate",
        "collective timeouts while the main process prepares data",
        (
            Target("accelerate", "accelerate", (0, 20), 1),
            Target("transformers", "transformers.training_args", (4, 30), 5),
        ),
    ),
    Patch(
        "dataloader-args",
        "hfpatch._patches.torch",
        "worker-only DataLoader arguments refused at num_workers=0",
        (_TORCH,),
    ),
    Patch(
        "dataloader-cap",
        "hfpatch._patches.torch",
        "num_workers above the usable CPUs",
        (_TORCH,),
        opt_in=True,
    ),
    Patch(
        "tfds-workers",
        "hfpatch._patches.tfds",
        "tfds build --num-processes on a local builder",
        (Target("tensorflow-datasets", "tensorflow_datasets.scripts.cli.build", (4, 9, 3), 4),),
    ),
)

CATALOG = {patch.name: patch for patch in _PATCHES}

"""The rows for the libraries that jobs use beside `datasets`."""

from __future__ import annotations

from hfpatch._engine.rows import Fix, Kind, Step, Target

_TORCH = Target("torch", "torch", "1.13", 2)
_TFDS_BUILD = "tensorflow_datasets.scripts.cli.build"
_MAKE_LOADER = (
    "torch.utils.data.dataloader:DataLoader.__init__"
    "(num_workers, prefetch_factor, persistent_workers, multiprocessing_context, timeout)"
)

FIXES = (
    Fix(
        "main-first",
        Kind.CURE,
        "_neighbours.main_first",
        [
            Step("accelerate.state:PartialState.__init__", "announce"),
            Step("accelerate.state:PartialState._goes_first(is_main)", "goes_first"),
        ],
        target=Target("accelerate", "accelerate", "0.20", 1),
    ),
    Fix(
        "main-first",
        Kind.CURE,
        "_neighbours.main_first",
        [
            Step(
                "transformers.training_args:TrainingArguments.main_process_first(local)", "main_process_first"
            )
        ],
        target=Target("transformers", "transformers.training_args", "4.30", 5),
    ),
    Fix(
        "dataloader-cap",
        Kind.CHOICE,
        "_neighbours.dataloader_cap",
        [Step(_MAKE_LOADER, "make_loader")],
        target=_TORCH,
    ),
    Fix(
        "dataloader-args",
        Kind.CURE,
        "_neighbours.dataloader_args",
        [Step(_MAKE_LOADER, "make_loader")],
        target=_TORCH,
    ),
    Fix(
        "tfds-workers",
        Kind.CURE,
        "_neighbours.tfds_workers",
        [
            Step("tensorflow_datasets.core.community:builder_cls_from_module", "note_import"),
            Step(f"{_TFDS_BUILD}:_make_builder", "keep_file_format"),
            Step(f"{_TFDS_BUILD}:multiprocessing.Pool", "open_pool"),
        ],
        target=Target("tensorflow-datasets", _TFDS_BUILD, "4.9.3", 4),
    ),
)

"""Loads that give stale rows."""

from __future__ import annotations

import tarfile
from pathlib import Path

from hfpatch._commands.scenarios import security
from hfpatch._commands.scenarios.harness import Result, Scenario


def replaced_archive(folder: Path) -> Result:
    import datasets

    for text in ("old", "new"):
        (folder / "rows.tar").write_bytes(security.tar_of([("rows.txt", tarfile.REGTYPE, text)]))
        output = Path(datasets.DownloadManager().extract(str(folder / "rows.tar")))
    return (True, "ok") if (output / "rows.txt").read_text() == "new" else (False, "old rows")


SCENARIOS = (Scenario("right-rows", "extract an archive that was replaced", replaced_archive),)

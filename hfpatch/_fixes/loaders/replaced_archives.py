"""A local archive that is replaced under its name gives the old one's rows, as stock keeps its extraction.

From 2.19 that is so only for the kinds that are not read in place, such as tar. The new archive is extracted
into a folder of its own, since other builds may point into the old one.
See https://github.com/huggingface/datasets/issues/2956
"""

from __future__ import annotations

import filecmp
import hashlib
import os
import sys

from hfpatch import _filenames
from hfpatch._engine import gates, settings, stubs
from hfpatch._engine.call import Call
from hfpatch._faults import or_stock
from hfpatch._fixes.loaders import contents, rebuilds
from hfpatch._paths import Path
from hfpatch._sharing.leases import files
from hfpatch._sharing.leases.claim import Claim, Outcome
from hfpatch._sharing.leases.lease import Lease
from hfpatch._stock import Builder

_EXTRACT = "datasets.utils.extract"
_ALWAYS_EXTRACTED = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".rar", ".7z")
_READ_IN_PLACE = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")
_CHANGE = "it has the files that the archive holds now, where stock keeps those of an earlier one"


def output_path(call: Call) -> object:
    archive = os.fspath(call.get("path"))
    output = call()
    if not _is_local(archive):
        return output
    with or_stock("look for a replaced archive"):
        digest = contents.digest({"": [archive]})
        (folder, name) = os.path.split(output)
        current = rebuilds.building.get()
        if call.args[0]._do_extract(output, force_extract=current is not None and current.extracts_anew):
            os.makedirs(folder, exist_ok=True)
            contents.note(output, {digest: True})
        elif os.access(folder, os.W_OK) and _is_stale(archive, digest, output):
            rebuilds.say_as_it_is_read(rebuilds.Fault("a replaced archive", _CHANGE, archive))
            return os.path.join(folder, hashlib.sha256(f"{name} {digest}".encode()).hexdigest())
    return output


def look(call: Call) -> None:
    archive = os.fspath(call.get("path"))
    if _is_local(archive) and os.path.exists(call.result) and is_touched(archive, call.result):
        rebuilds.foresee_as_it_is_read(_CHANGE, archive)


def _is_local(archive: str) -> bool:
    """A download has a file of JSON beside it, and a name for each version."""
    return os.path.isfile(archive) and not os.path.exists(f"{archive}.json")


def _is_stale(archive: str, digest: str, output: str) -> bool:
    """An archive that the record does not know is extracted aside, and compared with the `output`."""
    known = contents.matches(output)
    if not known and os.path.getsize(archive) > contents.BUDGET and not is_touched(archive, output):
        return False
    if digest not in known:
        lease = Lease(_filenames.sources(output), settings.current())
        try:
            if Claim(lease, lambda: digest in contents.matches(output)).wait() is Outcome.DONE:
                return not contents.matches(output).get(digest, True)
            fresh = sys.modules[_EXTRACT].ExtractManager(lease.scratch).extract(archive)
            known = {**contents.matches(output), digest: _are_equal(Path(fresh), Path(output))}
            contents.note(output, known)
        finally:
            files.remove(lease.scratch)
            lease.release()
    return not known[digest]


def is_touched(archive: str, output: str) -> bool:
    """Whether the archive's ctime, which only the kernel sets, is as new as the extraction's.

    This only spares a comparison.
    """
    return max(os.stat(archive).st_ctime_ns, os.lstat(archive).st_ctime_ns) >= os.stat(output).st_ctime_ns


def _are_equal(one: Path, other: Path) -> bool:
    if not one.is_dir() or one.is_symlink():
        return one.is_symlink() or (other.is_file() and filecmp.cmp(one, other, shallow=False))
    if not other.is_dir():
        return False
    # Old releases leave a lock beside an archive that lies in another.
    names, others = (
        {path.name for path in each.iterdir() if path.suffix != ".lock"} for each in (one, other)
    )
    return names == others and all(_are_equal(one / name, other / name) for name in names)


def extracted(builder: Builder) -> list[str]:
    """The builder's local files that stock extracts."""
    endings = _ALWAYS_EXTRACTED + (_READ_IN_PLACE if gates.loaded("datasets") < (2, 19) else ())
    archives = [file for file in rebuilds.local_files(builder) if file.endswith(endings)]
    return [] if rebuilds.is_of(builder, "webdataset") else archives


def touched_extractions(builder: Builder) -> list[tuple[str, str]]:
    """Each of the builder's archives that may have changed since it was extracted, with its extraction."""
    downloads = getattr(builder, "_cache_downloaded_dir", None) or os.path.join(
        builder._cache_dir_root, "downloads"
    )
    manager = sys.modules[_EXTRACT].ExtractManager(downloads)
    stock_path = stubs.stock(type(manager)._get_output_path)
    return [
        (archive, output)
        for archive in extracted(builder)
        if os.path.exists(output := stock_path(manager, archive))
        and os.access(manager.extract_dir, os.W_OK)
        and is_touched(archive, output)
    ]


def has_stale_extraction(builder: Builder) -> bool:
    touched = touched_extractions(builder)
    return any(_is_stale(archive, contents.digest({"": [archive]}), output) for archive, output in touched)

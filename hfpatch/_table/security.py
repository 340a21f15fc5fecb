"""The rows that guard the files which a loader opens. Those for cards and scripts are in `hub.py`."""

from __future__ import annotations

from hfpatch._engine.rows import Fault, Fix, Kind, Needs, Step
from hfpatch._table.stock import (
    EXTRACT,
    FOLDERS,
    PARQUET,
    beside,
)

_LOADERS = "datasets.packaged_modules"

FIXES = (
    Fix(
        "safe-files",
        Kind.GUARD,
        "_fixes.security.archives",
        [
            Step(f"{EXTRACT}:tarfile.open", "open_tar"),
            Step(f"{EXTRACT}:RarExtractor.extract(input_path, output_path)", "extract_rar"),
            Step(
                f"{EXTRACT}:SevenZipExtractor.extract(input_path, output_path)",
                "extract_7z",
                releases=("2.4", None),
            ),
            Step(f"{EXTRACT}:shutil.rmtree", "clear_output", releases=("2.0", "5.0.1")),
        ],
        [
            Fault(
                "tar-member-outside",
                "security",
                ("2.0.0", "2.9.0"),
                "A member of a downloaded tar is written outside its folder.",
                upstream=5016,
                advisories=("CVE-2007-4559",),
            ),
            Fault(
                "tar-member-beside",
                "security",
                ("2.0.0", "5.1.0"),
                "A member of a downloaded tar is written to a folder whose name starts with that of its own.",
                advisories=("CVE-2007-4559",),
            ),
            Fault(
                "tar-link-outside",
                "security",
                ("2.0.0", None),
                "Two links in a downloaded tar together lead outside its folder.",
            ),
            Fault(
                "local-tar-outside",
                "security",
                ("2.0.0", "5.1.0"),
                "A member of a local tar is written outside its folder.",
                upstream=5016,
                advisories=("CVE-2007-4559",),
            ),
            Fault(
                "rar-7z-outside",
                "security",
                ("2.0.0", "4.7.0"),
                "A member of a downloaded rar or 7z leads outside its folder, unless rarfile or py7zr is "
                "new enough to stop it.",
                upstream=8052,
                checked="read",
            ),
            Fault(
                "extraction-through-link",
                "security",
                ("2.0.0", "5.0.1"),
                "An archive is extracted through a link that another user has put in a shared cache.",
                upstream=8303,
                advisories=("CVE-2026-65010",),
            ),
        ],
    ),
    Fix(
        "safe-files",
        Kind.GUARD,
        "_fixes.security.pickled_types",
        [
            Step("pyarrow.lib:builtin_pickle.loads", "loads", when=beside("pyarrow", before="14")),
            Step("pyarrow.lib:pickle.loads", "loads", when=beside("pyarrow", "14")),
            Step("datasets.table:InMemoryTable.from_file(filename)", "open_guarded"),
            Step("datasets.table:MemoryMappedTable.from_file(filename)", "open_guarded"),
            Step("datasets.table:read_schema_from_file(filename)", "open_guarded", releases=("2.13", None)),
            Step(f"{PARQUET}:pq.ParquetFile", "open_guarded"),
            Step(f"{PARQUET}:pq.read_schema", "open_guarded", releases=("2.13", None)),
            Step(f"{_LOADERS}.arrow.arrow:pa.ipc.open_stream", "open_guarded", releases=("2.13", None)),
        ],
        [
            Fault(
                "pickled-type",
                "security",
                ("2.0.0", "2.14.7"),
                "With pyarrow before 14.0.1, a Parquet or Arrow file runs code through its column's type.",
                upstream=6404,
                advisories=("CVE-2023-47248",),
            )
        ],
        needs=[Needs("pyarrow", before="14.0.1")],
    ),
    Fix(
        "safe-files",
        Kind.GUARD,
        "_fixes.security.pickled_frames",
        [Step(f"{_LOADERS}.pandas.pandas:Pandas._split_generators", "split")],
        [
            Fault(
                "pickled-frame",
                "security",
                ("2.0.0", "5.2.0"),
                "The `pandas` loader unpickles a downloaded file, which runs its code.",
            )
        ],
    ),
    Fix(
        "safe-files",
        Kind.GUARD,
        "_fixes.security.arrow_batches",
        [Step(f"{_LOADERS}.arrow.arrow:Arrow._generate_tables(files)", "tables")],
        [
            Fault(
                "arrow-offsets",
                "security",
                ("2.13.0", "5.0.1"),
                "A downloaded Arrow file with false offsets gives the process's memory as rows, or "
                "crashes it.",
                upstream=8350,
            )
        ],
    ),
    Fix(
        "safe-files",
        Kind.GUARD,
        "_fixes.security.metadata",
        [Step(f"{FOLDERS}:FolderBasedBuilder._generate_examples(metadata_files, add_metadata)", "examples")],
        [
            Fault(
                "metadata-outside",
                "security",
                ("3.4.0", "5.0.1"),
                "A `file_name` in a downloaded folder's metadata names a file outside it.",
                upstream=8324,
                advisories=("PYSEC-2026-3716",),
            ),
            Fault(
                "metadata-backslashes",
                "security",
                ("3.4.0", None),
                "A downloaded `file_name` leads outside its folder with `..` between backslashes.",
            ),
        ],
    ),
    Fix(
        "safe-files",
        Kind.GUARD,
        "_fixes.security.hdf5",
        [Step(f"{_LOADERS}.hdf5.hdf5:HDF5._generate_tables(files)", "tables")],
        [
            Fault(
                "hdf5-outside",
                "security",
                ("4.1.0", "5.0.1"),
                "A downloaded HDF5 file has its values read from another file.",
                upstream=8355,
            ),
            Fault(
                "hdf5-link",
                "security",
                ("4.1.0", "5.1.0"),
                "A downloaded HDF5 file has a link to another file.",
                checked="read",
            ),
        ],
    ),
)

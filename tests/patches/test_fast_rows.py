"""fast-rows changes no row, fingerprint or byte, and its memory is bounded by the batch."""

import hashlib
import os
import random
from pathlib import Path

import pytest
from jobs import needs, release

WITHOUT = {"HFPATCH_DISABLE": "fast-rows"}


def generated(folder, seeds):
    """For each seed, what each call gives on a shuffled or filtered dataset with columns of random types."""
    import datasets
    import pyarrow

    def column(chance, depth=0):
        """A type, and a function that draws one of its values."""
        nulls, shape = chance.choice([0, 0, 0.01, 0.3]), chance.random() if depth < 2 else 1
        if shape < 0.4:
            (kind, item), size = column(chance, depth + 1), chance.choice([-1, -1, -1, 2])
            kind = pyarrow.list_(kind, size)
            draw = lambda: [item() for _ in range(size if size > 0 else chance.randrange(5))]  # noqa: E731
        elif shape < 0.55:
            fields = {name: column(chance, depth + 1) for name in "pq"}
            kind = pyarrow.struct({name: field[0] for name, field in fields.items()})
            draw = lambda: {name: field[1]() for name, field in fields.items()}  # noqa: E731
        else:
            values = {
                "int8": [0, -3],
                "int64": [2**60 + 1, 1, 7],
                "uint64": [2**64 - 1, 0],
                "float32": [0.1, -0.0, float("nan")],
                "float64": [1e-300, 2.0],
                "bool": [True, False],
                "string": ["", "é", "a\0b", "text" * 20],
                "large_string": ["a", "bb"],
                "binary": [b"", b"\xff\0"],
                "timestamp[s]": [0, 10**9],
            }
            name = chance.choice(list(values))
            kind, draw = pyarrow.type_for_alias(name), lambda: chance.choice(values[name])
        return kind, lambda: None if chance.random() < nulls else draw()

    def files(paths):
        return [hashlib.sha1(Path(path).read_bytes()).hexdigest() for path in sorted(paths)]

    def cached(data):
        return [data._fingerprint, repr(data.features), files(each["filename"] for each in data.cache_files)]

    def shown(value):
        """With the type of every array, which `repr` can leave out."""
        if isinstance(value, dict):
            return {name: shown(each) for name, each in value.items()}
        if isinstance(value, list) or getattr(value, "dtype", None) == "O":
            return [type(value).__name__, *map(shown, value)]
        return [
            type(value).__name__,
            str(getattr(value, "dtype", "")),
            repr(getattr(value, "tolist", lambda: value)()),
        ]

    calls = {
        "flatten": lambda data: cached(data.flatten_indices()),
        "map": lambda data: cached(data.map(lambda batch: {"n": batch["i"]}, batched=True, batch_size=40)),
        "rewrite": lambda data: cached(
            data.map(lambda batch: {"n": batch["a"]}, batched=True, batch_size=70)
        ),
        "filter": lambda data: cached(data.filter(lambda row: len(repr(row)) % 3)),
        "sort": lambda data: list(data.sort("a")["i"]),
        "save": lambda data: data.save_to_disk("saved") or files(Path("saved").glob("*.arrow")),
        "parquet": lambda data: [data.to_parquet("rows.parquet", batch_size=50), files(["rows.parquet"])],
        "read": lambda data: shown(
            [
                data[:],
                data[5:45],
                data[list(range(100)) * 3],
                data[list(range(30, 3, -1))],
                data[[-1, 0, 1, 2]],
                data["b"][:],
            ]
        ),
        "numpy": lambda data: shown(data.with_format("numpy")[3:90]),
        "pandas": lambda data: data.with_format("pandas")[:40].to_dict("list").__repr__(),
        "arrow": lambda data: [each.num_chunks for each in data.with_format("arrow")[:30].columns],
    }
    answers = {}
    for seed in seeds:
        os.makedirs(place := folder / str(seed))
        os.chdir(place)
        chance = random.Random(seed)
        columns = {name: column(chance) for name in "abc"}
        arrays = {n: pyarrow.array([draw() for _ in range(150)], kind) for n, (kind, draw) in columns.items()}
        table = pyarrow.table({**arrays, "i": range(150)})
        with pyarrow.ipc.new_stream("rows.arrow", table.schema) as writer:
            writer.write_table(table, chance.choice([7, 32, 64, 1000]))
        data = datasets.Dataset.from_file("rows.arrow")
        data._fingerprint = str(seed)
        data = data.shuffle(seed=seed) if seed % 3 else data.select([n for n in range(150) if n % 7])
        for name, call in calls.items():
            try:
                answers[f"{seed} {name}"] = hashlib.sha1(repr(call(data)).encode()).hexdigest()
            except Exception as error:
                answers[f"{seed} {name}"] = f"raised {type(error).__name__}"
    return answers


def with_and_without(jobs, job, **arguments):
    started = [
        jobs.start(job, folder=jobs.folder / name, env=env, **arguments)
        for name, env in (("a", {}), ("b", WITHOUT))
    ]
    return [each.wait(500).value for each in started]


@pytest.mark.parametrize(
    "seeds",
    [pytest.param(range(30), marks=pytest.mark.brief), pytest.param(range(30, 400), marks=pytest.mark.long)],
)
def test_generated_data_gives_the_same_rows_fingerprints_and_bytes(jobs, seeds):
    fast, slow = with_and_without(jobs, generated, seeds=list(seeds))
    assert {key: (fast[key], slow[key]) for key in slow if fast[key] != slow[key]} == {}
    assert sum(answer.startswith("raised") for answer in slow.values()) < len(slow) / 3


def special(folder):
    """Columns of images, matrices, labels and dictionaries, and pages of Parquet that fill."""
    import datasets
    import pyarrow

    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    kinds = {"image": datasets.Image(decode=False), "matrix": datasets.Array2D((1, 2), "int32")}
    features = datasets.Features(
        **kinds, label=datasets.ClassLabel(names=["a", "b"]), text=datasets.Value("string")
    )
    rows = {
        "image": [{"bytes": bytes([n % 256]), "path": None} if n % 9 else None for n in range(600)],
        "matrix": [[[n, 1]] for n in range(600)],
        "label": [n % 2 for n in range(600)],
        "text": [f"{n:03}" * 900 for n in range(600)],
    }
    datasets.Dataset(pyarrow.table(rows).select(["label", "text"])).save_to_disk("plain")
    arrays = {
        name: pyarrow.array(rows[name], getattr(kind.type, "storage_type", kind.type))
        for name, kind in zip(features, features.arrow_schema)
    }
    arrays["matrix"] = pyarrow.ExtensionArray.from_storage(features["matrix"](), arrays["matrix"])
    table = pyarrow.table(arrays, features.arrow_schema)
    answers = []
    for data in (datasets.Dataset(table), datasets.load_from_disk("plain")):
        shuffled = data.shuffle(seed=0)
        shuffled.map(
            lambda batch: {"n": batch["label"]},
            batched=True,
            batch_size=100,
            cache_file_name="./map.arrow",
            new_fingerprint="x",
            load_from_cache_file=False,
        )
        size = shuffled.to_parquet("rows.parquet", batch_size=500)
        digests = [
            hashlib.sha1(Path(name).read_bytes()).hexdigest() for name in ("map.arrow", "rows.parquet")
        ]
        answers.append([size, digests, hashlib.sha1(repr(shuffled[:50]).encode()).hexdigest()])
    words = pyarrow.table({"word": pyarrow.array(["a", "b"] * 20).dictionary_encode()})
    gathered = datasets.table.InMemoryTable(words).fast_gather(datasets.table.np.arange(39, -1, -1))
    return answers, datasets.formatting.formatting.PythonArrowExtractor().extract_batch(gathered)


@pytest.mark.brief
@needs("pillow")
@pytest.mark.skipif(release() >= (2, 10) and release("pyarrow") < (12,), reason="stock cannot join matrices")
@pytest.mark.skipif(release() < (3, 5, 1) and release("pyarrow") >= (20,), reason="stock cannot read them")
def test_media_extension_and_dictionary_columns_give_stocks_bytes(jobs):
    stock, patched = jobs.both(special)
    assert stock == patched and patched[1] == {"word": ["b", "a"] * 20}


def pairs():
    import datasets
    import pyarrow

    column = pyarrow.array([[n, 1] for n in range(300)], pyarrow.list_(pyarrow.int32(), 2))
    return datasets.Dataset(pyarrow.table({"pair": column}))[100:300]["pair"]


@pytest.mark.brief
def test_a_slice_of_lists_of_a_fixed_length_has_its_own_rows(jobs):
    assert jobs.run(pairs).value == [[n, 1] for n in range(100, 300)]


def missing_pairs():
    import datasets
    import pyarrow

    column = pyarrow.array([[None]] * 80, pyarrow.list_(pyarrow.list_(pyarrow.int32(), 2)))
    data = datasets.Dataset(pyarrow.table({"pairs": column})).shuffle(seed=0)
    return len(data.with_format("numpy")[:]["pairs"])


@pytest.mark.brief
def test_the_numpy_format_reads_lists_of_a_fixed_length_that_are_all_missing(jobs):
    assert jobs.run(missing_pairs).value == 80


def missing_structs(folder):
    import datasets
    import pyarrow

    os.makedirs(folder, exist_ok=True)
    pair = pyarrow.list_(pyarrow.int32(), 2)
    inner = pyarrow.struct({"p": pyarrow.struct({"n": pyarrow.int64()})})
    column = pyarrow.array(
        [{"pair": [n, 1], "inner": {"p": {"n": n}} if n % 4 else None} for n in range(77)],
        pyarrow.struct({"pair": pair, "inner": inner}),
    )
    data = datasets.Dataset(pyarrow.table({"a": column, "i": range(77)})).shuffle(seed=0)
    path = folder / "map.arrow"
    data.map(lambda i: {"n": i}, input_columns="i", batched=True, batch_size=40, cache_file_name=str(path))
    with pyarrow.ipc.open_stream(str(path)) as batches:
        return [
            [each.to_pybytes().hex() if each else None for each in batch["a"].buffers()] for batch in batches
        ]


@pytest.mark.brief
@needs("datasets", 2, 10)
def test_a_map_writes_the_same_bytes_under_a_missing_struct(jobs):
    fast, slow = with_and_without(jobs, missing_structs)
    assert fast == slow


def joins(rows, length, form, each=None):
    """How often a read of selected rows joins a column. The rows that are sampled are short."""
    import datasets
    import numpy
    import pyarrow

    from hfpatch._fixes.selections import chunks

    lists = [numpy.zeros(1 if n in (0, rows // 2, rows - 1) else length, "int32") for n in range(rows)]
    data = datasets.Dataset(pyarrow.table({"a": each or lists})).with_format(form)
    seen, joined = [], chunks.joined
    chunks.joined = lambda column: seen.append(column) or joined(column)
    data[list(range(rows))]
    return len(seen)


@pytest.mark.brief
@pytest.mark.parametrize(("rows", "form", "count"), [(32, None, 0), (32, "numpy", 0), (300, None, 1)])
def test_a_few_short_rows_are_not_joined(jobs, rows, form, count):
    assert jobs.run(joins, rows=rows, length=3, form=form).value == count


@pytest.mark.brief
def test_the_numpy_format_does_not_copy_long_rows_among_short_ones(jobs):
    assert jobs.run(joins, rows=100, length=20_000, form="numpy").value == 0


@pytest.mark.brief
@pytest.mark.parametrize(
    ("two", "rows", "form"),
    [([[1, None] * 9] * 2, 32, None), ([[1] * 18, None], 32, None), ([[1, None]] * 2, 64, "numpy")],
)
def test_lists_with_nulls_are_not_joined_in_vain(jobs, two, rows, form):
    assert jobs.run(joins, rows=rows, length=1, form=form, each=two * (rows // 2)).value == 0


def kept_row(shape):
    """The bytes that Arrow holds for one row that a job keeps of a batch in the numpy format."""
    import datasets
    import pyarrow

    lists = [[0] * (200 + n % 7) for n in range(1000)]
    rows = {
        "list": lists,
        "struct": [{"x": each} for each in lists],
        "nested": [[each, []] for each in lists],
    }
    data = datasets.Dataset(pyarrow.table({"a": rows[shape]})).with_format("numpy")
    before = pyarrow.total_allocated_bytes()
    row = data[list(range(995))]["a"][0]
    return len(row) and pyarrow.total_allocated_bytes() - before


@pytest.mark.brief
@pytest.mark.parametrize("shape", ["list", "struct", "nested"])
def test_a_row_that_is_kept_from_the_numpy_format_does_not_hold_its_batch(jobs, shape):
    assert jobs.run(kept_row, shape=shape).value < 100_000  # The batch has 1.6 MB.


@needs("pyarrow", 11)
def test_the_numpy_format_joins_lists_of_one_length(jobs):
    assert jobs.run(joins, rows=100, length=1, form="numpy").value == 1


def large(folder, rows, size, chunk, batch, group=None):
    """Map a shuffled file. Give the digest of the result, and the most memory that Arrow held."""
    import datasets
    import pyarrow

    if group is not None:
        Path(group, "cgroup.procs").write_text(str(os.getpid()))
    os.makedirs(folder, exist_ok=True)
    schema = pyarrow.schema({"i": pyarrow.int64(), "data": pyarrow.binary()})
    with pyarrow.ipc.new_stream(str(folder / "rows.arrow"), schema) as writer:
        for start in range(0, rows, chunk):
            numbers = range(start, start + chunk)
            writer.write_table(
                pyarrow.table([numbers, [bytes([n % 256]) * size for n in numbers]], schema=schema)
            )
    data = datasets.Dataset.from_file(str(folder / "rows.arrow")).shuffle(seed=0)
    mapped = data.map(lambda numbers: {"n": numbers}, input_columns="i", batched=True, batch_size=batch)
    ends = [mapped[index] for index in (0, rows // 2, rows - 1)]
    is_right = all(row["data"] == bytes([row["n"] % 256]) * size for row in ends)
    return len(mapped), is_right, pyarrow.default_memory_pool().max_memory()


@needs("datasets", 2, 8)  # Before that, a map makes Python's values of every column.
def test_a_map_holds_only_a_few_batches_of_a_file_of_thousands_of_chunks(jobs):
    count, is_right, most = jobs.run(large, rows=20_000, size=2000, chunk=10, batch=500).value
    assert (count, is_right) == (20_000, True) and most < 8 * 2**20  # The file has 38 MiB.


@pytest.mark.long
@needs("datasets", 2, 8)
def test_a_file_of_thousands_of_chunks_is_mapped_within_a_smaller_cap_on_memory(jobs, memory_group):
    group = str(memory_group(300))
    count, is_right, most = (
        jobs.start(large, rows=200_000, size=2000, chunk=50, batch=1000, group=group).wait(400).value
    )
    assert (count, is_right) == (200_000, True) and most < 30 * 2**20


@pytest.mark.long
@needs("datasets", 2, 10)
@pytest.mark.parametrize("batch", [255, 257])
def test_a_batch_near_the_limit_of_offsets_is_mapped(jobs, batch):
    ended = jobs.start(large, rows=520, size=2**23, chunk=4, batch=batch).wait(400)
    assert ended.value[:2] == [520, True]


@pytest.mark.brief
@needs("datasets", 2, 10)
@pytest.mark.parametrize("length", [1, 100_000])
def test_a_sort_copies_only_short_keys_and_only_for_an_old_pyarrow(jobs, length):
    def job(length):
        import datasets

        from hfpatch._fixes.selections import chunks

        keys = [f"{n:03}" * (length if n == 7 else 1) for n in range(200)]
        data = datasets.Dataset.from_dict({"key": keys}).select(range(199, -1, -1))
        seen, joined = [], chunks.joined
        chunks.joined = lambda column: seen.append(column.type == "string") or joined(column)
        ordered = data.sort("key")
        return any(seen), list(ordered["key"]) == keys

    assert jobs.run(job, length=length).value == [length == 1 and release("pyarrow") < (19,), True]

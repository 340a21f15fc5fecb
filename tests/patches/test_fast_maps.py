"""fast-maps changes no row, call, error, fingerprint or byte."""

import copy
import functools
import hashlib
import os
import pickle
import random
import sys
from pathlib import Path

import pytest
from jobs import needs, release

WITHOUT = {"HFPATCH_DISABLE": "fast-maps"}


def with_and_without(jobs, job, **arguments):
    started = [
        jobs.start(job, folder=jobs.folder / name, env=env, **arguments)
        for name, env in (("a", {}), ("b", WITHOUT))
    ]
    return [each.wait(500).value for each in started]


def generated(folder, seeds):
    """For each seed, what unbatched calls show their functions and write, on columns of random types."""
    import datasets
    import pyarrow

    def column(chance, depth=0):
        nulls, shape = chance.choice([0, 0, 0.02, 0.3]), chance.random() if depth < 2 else 1
        if shape < 0.35:
            kind, item = column(chance, depth + 1)
            kind, draw = pyarrow.list_(kind), lambda: [item() for _ in range(chance.randrange(4))]
        elif shape < 0.55:
            fields = {name: column(chance, depth + 1) for name in "pq"}
            kind = pyarrow.struct({name: field[0] for name, field in fields.items()})
            draw = lambda: {name: field[1]() for name, field in fields.items()}  # noqa: E731
        else:
            values = {
                "int64": [2**60 + 1, 1],
                "float32": [0.1, -0.0, float("nan")],
                "bool": [True, False],
                "string": ["", "é", "text" * 20],
                "binary": [b"", b"\xff"],
                "timestamp[s]": [0, 10**9],
            }
            name = chance.choice(list(values))
            kind, draw = pyarrow.type_for_alias(name), lambda: chance.choice(values[name])
        return kind, lambda: None if chance.random() < nulls else draw()

    seen, is_lazy = [], hasattr(datasets.formatting.formatting, "LazyRow")

    def reads(row):
        seen.append(repr([row["a"], row["i"]]))
        return {"n": row["i"]}

    def changes_a_copy(row):
        first = copy.copy(row)["a"]
        if isinstance(first, (list, dict)):
            first.clear()
        seen.append(repr([row["a"], pickle.loads(pickle.dumps(row))["b"] if row["i"] == 9 else None]))
        return row

    def reads_now_and_then(row):
        return {"n": len(repr(row["b"])) if row["i"] % 3 else 0}

    def looks_at_its_table(row):
        seen.append(repr([type(row), type(row.pa_table), row.pa_table.to_pydict(), row.pa_table.schema]))
        return {"n": 0}

    def fails(row):
        seen.append(row["i"])
        return {"n": 1 // (row["i"] - 277)}

    calls = [
        *(
            functools.partial(datasets.Dataset.map, function=f)
            for f in (reads, changes_a_copy, reads_now_and_then, fails, looks_at_its_table)[: 4 + is_lazy]
        ),
        lambda data: data.map(reads, remove_columns=["a"], writer_batch_size=70),
        lambda data: data.map(lambda a: {"n": len(repr(a))}, input_columns="a"),
        lambda data: data.with_format("arrow").map(lambda table: table),
        lambda data: data.filter(lambda row: len(repr(row["a"])) % 3 or row.get("b") is None),
        lambda data: data.filter(lambda row: len(row["a"]) > 1),
        lambda data: data.filter(lambda row: len(row["b"]) > 1 and row["b"] != row["c"]),
        lambda data: data.filter(lambda row: seen.append(repr(row))),
        lambda data: data.filter(lambda row, number: number % 2, with_indices=True),
    ]
    answers = {}
    for seed in seeds:
        os.makedirs(place := folder / str(seed))
        os.chdir(place)
        chance = random.Random(seed)
        columns = {name: column(chance) for name in "abc"}
        arrays = {n: pyarrow.array([draw() for _ in range(300)], kind) for n, (kind, draw) in columns.items()}
        table = pyarrow.table({**arrays, "i": range(300)})
        with pyarrow.ipc.new_stream("rows.arrow", table.schema) as writer:
            writer.write_table(table, chance.choice([1, 7, 64, 1000]))
        data = datasets.Dataset.from_file("rows.arrow")
        data._fingerprint = str(seed)
        data = data.shuffle(seed=seed) if seed % 2 else data
        for number, call in enumerate(calls):
            seen.clear()
            try:
                made = call(data)
                files = [path.read_bytes() for path in sorted(Path().glob("*.arrow"))]
                found = [made._fingerprint, made.features, files, seen]
            except Exception as error:
                found = [type(error).__name__, seen]
            answers[f"{seed} {number}"] = [len(found), hashlib.sha1(repr(found).encode()).hexdigest()]
    return answers


@pytest.mark.parametrize(
    "seeds",
    [pytest.param(range(10), marks=pytest.mark.brief), pytest.param(range(10, 200), marks=pytest.mark.long)],
)
def test_generated_maps_and_filters_see_and_write_the_same(jobs, seeds):
    ours, theirs = with_and_without(jobs, generated, seeds=list(seeds))
    assert ours == theirs
    assert sum(length == 4 for length, _ in ours.values()) > len(ours) / 2  # Most calls succeed.


@pytest.mark.brief
def test_numbers_and_arrays_are_written_to_the_same_bytes(jobs):
    def job(folder):
        import datasets
        import numpy

        def ids(odd):
            return lambda n: [1, -(2**31), *([odd] if n == 20 else []), *range(n * 8)][: n * 9]

        def array(shape, kind):
            return lambda n: (numpy.arange(numpy.prod(shape)).reshape(shape) + n).astype(kind)

        odd = [2**31 - 1, 2**31, 2**70, True, 1.0, 0.5, None, "a", numpy.int32(1), numpy.int64(1), [1]]
        arrays = [
            array(shape, kind)
            for shape in ((90,), (9, 4, 3))
            for kind in ("u1", "i8", "f4", "f2", "?", ">i4")
        ]
        image = array((9, 4, 3), "f4")
        arrays += [lambda n: image(n).T, lambda n: image(n) * numpy.nan, lambda n: image(n)[: 9 - (n == 7)]]
        arrays += [
            lambda n: image(n).astype("f8" if n == 7 else "f4"),
            lambda n: None if n == 7 else image(n),
        ]
        values = [*map(ids, odd), *arrays, *(lambda n, make=make: [make(n)] * (n % 3) for make in arrays)]
        data = datasets.Dataset.from_dict({"n": range(1, 121)})
        os.makedirs(folder)
        answers = []
        for number, make in enumerate(values):
            for name in ("input_ids", "n"):
                file = folder / f"{number}-{name}.arrow"
                options = {
                    "cache_file_name": str(file),
                    "new_fingerprint": "f",
                    "batched": True,
                    "batch_size": 60,
                }
                try:
                    data.map(lambda rows, make=make, name=name: {name: list(map(make, rows["n"]))}, **options)
                    answers.append(hashlib.sha1(file.read_bytes()).hexdigest())
                except Exception as error:
                    answers.append(type(error).__name__)
        return answers

    ours, theirs = with_and_without(jobs, job)
    assert ours == theirs and sum("Error" not in each and "Arrow" not in each for each in ours) > 50


@pytest.mark.brief
def test_arrays_that_are_read_in_some_rows_pass_through_to_the_same_bytes(jobs):
    def job(folder):
        import datasets

        kind = datasets.Array2D((None, 2), "int32")
        features = datasets.Features({"m": kind, "in": {"m": kind}, "n": datasets.Value("int64")})
        values = [[[n, 1]] * (1 + n % 3) for n in range(300)]
        columns = {"m": values, "in": [{"m": each} for each in values], "n": range(300)}
        data = datasets.Dataset.from_dict(columns, features)
        os.makedirs(folder)

        def outcome(rows, every):
            options = {"cache_file_name": str(folder / "map.arrow"), "load_from_cache_file": False}
            rows.map(lambda row: {"k": row["n"] % every or len(row["m"])}, new_fingerprint="f", **options)
            return hashlib.sha1((folder / "map.arrow").read_bytes()).hexdigest()

        return [outcome(rows, every) for rows in (data, data.shuffle(seed=0)) for every in (1, 7, 999)]

    ours, theirs = with_and_without(jobs, job)
    assert ours == theirs


@needs("datasets", 2, 11)
def test_a_bad_text_is_raised_at_its_own_row(jobs):
    def job(folder):
        import datasets
        import pyarrow

        texts = pyarrow.array([b"\xff" if n == 50 else b"a" for n in range(99)]).view(pyarrow.string())
        seen = []
        try:
            datasets.Dataset(pyarrow.table({"t": texts}), fingerprint="f").map(
                lambda row: seen.append(row["t"])
            )
        except UnicodeDecodeError:
            return len(seen)

    assert with_and_without(jobs, job) == [50, 50]


@pytest.mark.brief
@needs("datasets", 2, 8)
def test_a_filter_leaves_a_column_out_only_if_its_code_cannot_read_it(jobs):
    def job(folder):
        import datasets
        import pyarrow

        class Rule:
            def keeps(self, row):
                return row["n"]

        def apply(function, value):
            return function("t") and value

        def peek():
            return sys._getframe(1).f_locals["row"].get("t")

        sparing = [
            lambda row: len(row["s"]),
            lambda row: len(row["l"]),
            lambda row: row["n"] > 0,
            lambda row: row.get("n") and row.get("absent", "yes"),
            Rule().keeps,
            functools.partial(lambda least, row: row["n"] >= least, 1),
        ]
        name = "n"
        reading = [
            lambda row: row[name],
            lambda row: len(row["l"]) and row["l"],
            lambda row: len(row["l"][:1]),
            lambda row: len(row) and row["n"],
            lambda row: Rule().keeps(row),
            lambda row: any(row[key] for key in "n"),
            lambda row: apply(row.get, "n"),
            lambda row: locals()["row"]["n"],
            lambda row: (row or {})["n"],
            lambda row: row["n"] and peek(),
            lambda row: isinstance(row["n"], (int, float)) and eval("row['n']"),
            lambda row: (len if name else peek)(row["s"]) + 0 * len(name),
            lambda row: apply(len, row["n"]),
            lambda *rows: rows[0]["n"],
        ]
        broken = pyarrow.array([b"\xff"] * 3).view(pyarrow.string())  # It cannot be converted.
        lists = pyarrow.ListArray.from_arrays([0, 0, 1, 3], broken)
        columns = {"t": broken, "l": lists, "n": range(3), "s": ["", "a", "b"]}
        data = datasets.Dataset(pyarrow.table(columns), fingerprint="f")

        def outcome(function):
            try:
                return len(data.filter(function))
            except UnicodeDecodeError:
                return "converted"

        return [sorted({outcome(function) for function in each}, key=str) for each in (sparing, reading)]

    ours, theirs = with_and_without(jobs, job)
    assert ours == [[2], ["converted"]] and theirs == [["converted"]] * 2


def test_a_filter_that_names_no_column_finds_none(jobs):
    def job(folder):
        import datasets

        return len(datasets.Dataset.from_dict({"n": range(5)}).filter(lambda row: row.get("")))

    assert with_and_without(jobs, job) == [0, 0]


@needs("datasets", 2, 8)
@needs("pillow")
def test_a_filter_on_a_label_opens_no_image(jobs):
    def job():
        import datasets

        columns = {"image": [{"bytes": b"corrupt", "path": None}] * 3, "label": [0, 1, 1]}
        data = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
        return len(data.filter(lambda row: row["label"] == 1))

    assert "UnidentifiedImageError" in jobs.start(job, stock=True).wait(check=False).output
    assert jobs.run(job).value == 2


@pytest.mark.brief
@needs("transformers")
def test_a_tokenizers_tables_are_hashed_as_on_stock_whatever_they_hold(jobs):
    def job():
        import transformers
        from datasets.fingerprint import Hasher

        words = [f"é{n}" * (1 + n % 7 + 90 * (n % 500 == 0)) for n in range(9001)]
        pairs = list(zip(words, [*words[1:], "\ud800"]))
        trie = {}
        trie.update((n, {"fail": trie}) for n in range(1000))
        tables = [
            dict(zip(words, range(-5, 10**6, 11))),
            dict(zip(words[:2000], range(2000))),
            {**dict.fromkeys(words, 1), "big": 2**40},
            {**dict.fromkeys(words, 1), "flag": True},
            dict(zip(pairs, range(9001))),
            words,
            [*words, "long" * 20_000],
            pairs,
            [*pairs, pairs[0]],
            [(word, 0.5) for word in words],
            list(map(list, pairs)),
            dict(enumerate([list(range(30_000))] * 2000)),
            trie,
        ]
        tokenizer = object.__new__(transformers.PreTrainedTokenizerBase)
        type(tokenizer).__repr__ = lambda _: "a tokenizer"
        hashes = []
        for number, table in enumerate(tables):
            vars(tokenizer).update(
                a="x" * number * 5000, _vocab=table, again=table, later=[pairs[5], pairs[5]]
            )
            hashes += [Hasher.hash(tokenizer), Hasher.hash([pairs[7], tokenizer])]
        tables[0][words[4000]] += 1
        vars(tokenizer).update(a="", _vocab=tables[0], again=tables[0])
        return [*hashes, Hasher.hash(tokenizer)]

    if release() < (2, 16):
        pytest.skip("is not patched")
    ours = jobs.run(job).value
    assert ours == jobs.run(job, stock=True).value and len(set(ours)) == len(ours)


@pytest.mark.brief
def test_a_dataset_of_arrays_that_is_made_in_memory_has_the_same_fingerprint(jobs):
    def job(folder):
        import datasets

        kind, value = datasets.Array2D((2, 2), "int32"), [[1, 2], [3, 4]]
        columns = [(kind, value), ([kind], [value]), ({"a": kind}, {"a": value})]
        return [
            datasets.Dataset.from_dict({"m": [value] * 3}, datasets.Features({"m": kind}))._fingerprint
            for kind, value in columns
        ]

    ours, theirs = with_and_without(jobs, job)
    assert ours == theirs


@needs("datasets", 2, 11)
def test_large_values_among_empty_ones_are_converted_a_row_at_a_time(jobs):
    def job():
        import tracemalloc

        import datasets
        import numpy

        waves = [numpy.ones(20_000 * (n % 2 and n < 250), "float32") for n in range(256)]
        data = datasets.Dataset.from_dict({"wave": waves}).select([*range(255), 0], new_fingerprint="f")
        data.select([0]).map(dict)
        tracemalloc.start()
        data.map(lambda row: {"n": len(row["wave"])}, remove_columns=["wave"], new_fingerprint="g")
        return tracemalloc.get_traced_memory()[1]

    assert jobs.run(job).value < 20 * 10**6  # The Python floats of all rows take 80 MB.


@needs("datasets", 2, 11)
@pytest.mark.parametrize(("columns", "pairs"), [(1, 8), (1, 128), (24, 8), (500, 0)])
def test_a_map_holds_few_objects_beside_its_row(jobs, columns, pairs):
    def job(folder, columns, pairs):
        import gc

        import datasets
        import pyarrow

        column = pyarrow.array(
            [[[n, n]] * pairs for n in range(256)], pyarrow.list_(pyarrow.list_(pyarrow.int32()))
        )
        table = pyarrow.table({f"c{number}": column for number in range(columns)})
        data, counts = datasets.Dataset(table, fingerprint="f").shuffle(seed=0), []

        def reads(row, number):
            size = sum(len(row[name]) for name in data.column_names[:24])
            if number % 16 == 0:
                counts.append(len(gc.get_objects()))
            return {"size": size}

        data.map(reads, with_indices=True, remove_columns=data.column_names, new_fingerprint="g")
        return max(counts) - counts[0]

    ours, theirs = with_and_without(jobs, job, columns=columns, pairs=pairs)
    assert ours < theirs + 2000

"""stable-fingerprint: fingerprints are stock's unless they are wrong, and a job that is right stays so."""

import os
import random
import sys

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import fingerprints, harness

pytestmark = pytest.mark.slow


def hashes():
    from datasets.fingerprint import Hasher

    os.environ["PYTHONHASHSEED"] = "42"  # as seed_everything() does, too late to have any effect

    class Words(set):
        pass

    letters = "abcdefghijklmnop"
    unstable = {
        "constant": lambda x: x in {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j"},
        "frozenset": frozenset(letters),
        "one fewer": frozenset(letters[1:]),
        "set": set(letters),
        "subclass": Words(letters),
        "nested": {"key": [frozenset(zip(letters, range(16)))]},
        "set of frozensets": {frozenset([letter, "z"]) for letter in letters},
        "mixed": frozenset([1, None, b"b", *letters]),
    }
    stable = {
        "list": list(letters),
        "numbers": frozenset([10**6, 3, -1, 2.5, 64, (1, 2)]),
        "number constant": lambda x: x in {100, 8, 1, 64},
        "set of numbers": {100, 8, 1, 64},
        "single": frozenset(["a"]),
        "empty": frozenset(),
    }
    return [{name: Hasher.hash(value) for name, value in group.items()} for group in (unstable, stable)]


@pytest.mark.parametrize("seed", ["0", "7"])
def test_a_fixed_hash_seed_keeps_stocks_fingerprints(jobs, seed):
    stock, patched = jobs.both(hashes, env={"PYTHONHASHSEED": seed})
    del stock[0]["mixed"], patched[0]["mixed"]  # The hash of None can follow its address.
    assert patched == stock


@pytest.mark.skipif(release("dill") < (0, 3, 5), reason="its pickler keeps its state in globals")
def test_threads_that_hash_at_once_get_the_fingerprint_of_one_alone(jobs):
    def job(folder):
        import dis
        from concurrent.futures import ThreadPoolExecutor

        from datasets.fingerprint import Hasher

        def disassemble(code, original=dis.dis):
            harness.gather(folder / "entered", 2, 0.5)
            original(code)
            harness.gather(folder / "printed", 2, 0.5)

        function, stdout = eval("lambda: LIMIT", {"LIMIT": 5, "__name__": "__main__"}), sys.stdout
        alone, dis.dis = Hasher.hash(function), disassemble
        with ThreadPoolExecutor(2) as pool:
            together = set(pool.map(Hasher.hash, [function] * 2))
        kept, sys.stdout = sys.stdout is stdout, stdout
        return together == {alone}, kept

    stock, patched = jobs.both(job)
    assert patched == [True, True] and not stock[0]


def test_random_fingerprints_differ_between_forks_and_leave_the_users_draws_alone(jobs):
    def job(folder):
        data = harness.numbers(folder)

        def rank(number):
            random.seed(0)
            return data.map(fingerprints.Unhashable(number))._fingerprint, random.random()

        return harness.ranks(2, rank)

    stock, patched = jobs.both(job)
    assert stock[0][0] == stock[1][0] and patched[0][0] != patched[1][0]
    assert patched[0][1] == stock[0][1]


@needs("transformers")
@pytest.mark.brief
def test_a_tokenizer_hashes_as_on_stock(jobs):
    def job():
        from datasets.fingerprint import Hasher

        def fingerprint(tokenizer):
            return Hasher.hash(lambda row: tokenizer(row["text"]))

        def raw(tokenizer):
            return Hasher.hash(lambda row: tokenizer.backend_tokenizer.encode(row["text"]).ids)

        seen = {}
        for name, truncate in (("plain", None), ("configured", 3)):
            tokenizer = fingerprints.tokenizer(truncate)
            seen[f"{name} unused"] = fingerprint(tokenizer)
            unused_raw = raw(tokenizer)
            tokenizer("a b a b a b")  # This one also leaves a note that it has warned of the length.
            tokenizer(["a", "b a b"], truncation=True, max_length=2, padding=True)
            seen[f"{name} used"] = fingerprint(tokenizer)
            assert tokenizer.backend_tokenizer.truncation["max_length"] == 2
            seen[f"{name} raw differs"] = raw(tokenizer) != unused_raw
            tokenizer.backend_tokenizer.enable_truncation(1)
            seen[f"{name} set by hand"] = fingerprint(tokenizer)
        return seen

    stock, patched = jobs.both(job)
    assert patched == stock and (release() >= (4, 7) or stock["plain used"] != stock["plain unused"])


def test_a_graph_of_sets_can_still_be_hashed(jobs):
    def job():
        from datasets.fingerprint import Hasher

        nodes = [type("Node", (), {})() for _ in range(12)]
        for node in nodes:
            node.others = frozenset(nodes) - {node}
        return len(Hasher.hash(nodes))

    assert jobs.both(job) == [16, 16]


@needs("transformers")
def test_stored_truncation_counts_wherever_the_function_can_reach_the_backend(jobs):
    for name in ("helpers.py", "late_helpers.py"):
        (jobs.folder / name).write_text(
            "def ids(tok, text):\n    return tok.backend_tokenizer.encode(text).ids"
        )

    def job(folder):
        sys.path.insert(0, str(folder.parent))
        import datasets
        import helpers

        datasets.Dataset.from_dict({"text": ["a b a b a b a b"]}).save_to_disk(str(folder / "text"))
        data, tok = datasets.load_from_disk(str(folder / "text")), fingerprints.tokenizer()
        encode, lengths = tok.backend_tokenizer, []

        def imports_late(row, tok):
            from late_helpers import ids

            return {"n": len(ids(tok, row["text"]))}

        for most in (3, 6):
            tok("a", truncation=True, max_length=most)
            lengths.append(data.map(imports_late, fn_kwargs={"tok": tok})[0]["n"])
            sys.modules.pop("late_helpers", None)  # as if only workers had imported it
        for function in (
            lambda row, tok: {"n": len(tok.backend_tokenizer.encode(row["text"]).ids)},
            lambda row, tok: {"n": len(helpers.ids(tok, row["text"]))},
            lambda row, tok: {"n": len(encode.encode(row["text"]).ids)},
        ):
            for most in (3, 6):
                tok("a", truncation=True, max_length=most)
                lengths.append(data.map(function, fn_kwargs={"tok": tok})[0]["n"])
        return lengths

    stock, patched = jobs.both(job)
    assert patched == stock and (release() >= (4, 7) or stock == [3, 6] * 4)


def test_labels_from_a_sets_order_decode_on_every_run(jobs):
    def job(folder):
        import datasets

        labels = frozenset("abcdefgh")
        if not (folder / "data").exists():
            datasets.Dataset.from_dict({"x": sorted(labels)}).save_to_disk(str(folder / "data"))
        data = datasets.load_from_disk(str(folder / "data")).map(
            lambda row: {"y": list(labels).index(row["x"])}
        )
        return sum(list(labels)[row["y"]] == row["x"] for row in data)

    assert [jobs.run(job).value for _ in range(2)] == [8, 8]


@needs("transformers")
@pytest.mark.brief
def test_stocks_cache_for_a_used_tokenizer_stays_warm(jobs):
    def job(folder):
        import datasets

        if not (folder / "text").exists():
            datasets.Dataset.from_dict({"text": ["a b a b"] * 4}).save_to_disk(str(folder / "text"))
        data, tokenizer = datasets.load_from_disk(str(folder / "text")), fingerprints.tokenizer()
        tokenizer("a b a", truncation=True, max_length=2)

        def encode(row):
            harness.tally(os.environ["CALLS"])
            return tokenizer(row["text"], truncation=True, max_length=2)

        made = [data.map(encode), data.filter(lambda row: bool(encode(row))), data.map(encode).map(dict)]
        made.append(data.map(encode, cache_file_name=str(folder / "named.arrow")))
        made.append(data.filter(lambda row: bool(tokenizer), keep_in_memory=True))
        made.append(
            data.with_transform(lambda batch: tokenizer(batch["text"], truncation=True, max_length=2))
        )
        return [each._fingerprint for each in made], harness.tally(os.environ["CALLS"], 0)

    env = {"CALLS": str(jobs.folder / "calls")}
    stock = jobs.run(job, stock=True, env=env).value
    assert jobs.run(job, env=env).value == stock and stock[1] >= 8


@needs("transformers")
@pytest.mark.skipif(release() >= (4, 7), reason="stock gives the first length's rows each time")
def test_a_sweep_over_an_imported_length_gets_each_lengths_rows(jobs):
    (jobs.folder / "config.py").write_text("class Config:\n    length = 0")

    def job(folder, modules):
        sys.path.insert(0, modules)
        import datasets
        from config import Config

        datasets.Dataset.from_dict({"text": ["a b a b"]}).save_to_disk(str(folder / "text"))
        data, tokenizer, lengths = datasets.load_from_disk(str(folder / "text")), fingerprints.tokenizer(), []

        def encode(row):
            return dict(tokenizer(row["text"], truncation=True, max_length=Config.length))

        def rows():
            yield encode({"text": "a b a b"})

        def sweep(make, previews=False):
            for Config.length in (1, 2, 3):
                previews and encode(data[0])
                lengths.append(len(make()[0]["input_ids"]))
            return lengths

        def mapped():
            return data.map(encode)

        def generated():
            return datasets.Dataset.from_generator(rows, cache_dir=str(folder / "cache"))

        # The second rank finds the first one's cache.
        ways = [[mapped, True], [mapped, True], [lambda: data.map(encode, batch_size=1)], [generated]]
        return [harness.ranks(1, lambda _, way=way: sweep(*way))[0] for way in ways]

    assert jobs.both(job, modules=str(jobs.folder)) == [[[1, 2, 3]] * 4] * 2


@needs("transformers")
@pytest.mark.skipif(release() >= (4, 7), reason="stock repeats the first step's rows")
def test_a_repeated_step_that_draws_or_reads_a_file_is_computed_as_often_as_on_stock(jobs):
    def job(folder):
        import datasets

        datasets.Dataset.from_dict({"text": ["a b a b"]}).save_to_disk(str(folder / "text"))
        data, file = datasets.load_from_disk(str(folder / "text")), folder / "length"
        one, other, lengths = fingerprints.tokenizer(), fingerprints.tokenizer(), []
        for length in "123":
            file.write_text(length)
            made = data.map(lambda row: one(row["text"], truncation=True, max_length=int(file.read_text())))
            lengths.append(len(made[0]["input_ids"]))

        def view(row):
            return {**other(row["text"], truncation=True), "y": random.random()}

        def masked():
            return data.map(lambda row: third(row["text"], truncation=True)).map(
                lambda _: {"y": random.random()}
            )

        third = fingerprints.tokenizer()
        return lengths, [len({make()[0]["y"] for _ in range(3)}) for make in (lambda: data.map(view), masked)]

    assert jobs.both(job) == [[[1, 2, 3], [2, 2]]] * 2


def test_the_steps_around_a_filter_with_a_set_see_new_rows_in_a_rerun(jobs):
    def job(folder, number):
        import datasets

        if not (folder / "data").exists():
            datasets.Dataset.from_dict({"x": ["a", "b"]}).save_to_disk(str(folder / "data"))
        data, labels, file = (
            datasets.load_from_disk(str(folder / "data")),
            frozenset("abcdefghijklmnop"),
            folder / "n",
        )
        file.write_text(number)

        def keep(row):
            return row["x"] in labels

        def read(row):
            return {"y": file.read_text()}

        kept = data.filter(keep, num_proc=2).shuffle(seed=0)
        joined = datasets.concatenate_datasets([data, kept])
        anew = data.map(read, load_from_cache_file=False).map(lambda row: {"z": keep(row)})
        in_memory = datasets.concatenate_datasets([data.map(read, keep_in_memory=True), data.map(read)])
        holding = data.map(lambda row: {"y": kept[0] and file.read_text()})
        made = [kept.map(read), joined.map(read), anew, holding, in_memory.filter(keep).flatten_indices()]
        made.append(data.map(lambda row: {"y": keep(row) and anew[0]["y"]}))
        made.append(data.map(lambda row: {"z": keep(row)}, num_proc=2).map(read))
        if hasattr(datasets.Dataset, "from_generator"):
            generated = datasets.Dataset.from_generator(
                lambda: ({"x": x} for x in "a" if x in labels), cache_dir=str(folder)
            )
            made.append(generated.map(read))
            made.append(datasets.Dataset.from_generator(lambda: map(read, kept), cache_dir=str(folder)))
        made.append(
            data.map(read, cache_file_name=str(folder / f"{number}.arrow")).map(lambda row: {"z": keep(row)})
        )
        named = data.filter(
            lambda x: x == "ab"[int(file.read_text()) - 1],
            input_columns="x",
            cache_file_name=str(folder / f"some{number}.arrow"),
        )
        made.append(named.map(lambda row: {"y": keep(row) and str("ab".index(row["x"]) + 1)}))
        made.append(named.select([0, 0]).map(lambda row: {"y": keep(row) and str("ab".index(row["x"]) + 1)}))
        chosen = data.select([int(number) - 1], new_fingerprint="chosen").select([0, 0])
        made.append(chosen.map(lambda row: {"y": keep(row) and str("ab".index(row["x"]) + 1)}))
        middle = datasets.Dataset.from_dict({"x": ["a"] * 50 + ["ab"[int(number) - 1]] + ["a"] * 50})
        mixed = datasets.concatenate_datasets([data, middle])
        made.append(mixed.map(lambda row: {"y": keep(row) and str("ab".index(row["x"]) + 1)}).select([52]))
        made.append(
            datasets.concatenate_datasets([kept, middle])
            .select([len(kept) + 50])
            .flatten_indices()
            .map(lambda row: {"y": str("ab".index(row["x"]) + 1)})
        )
        saved = data.map(read, load_from_cache_file=False)
        saved._fingerprint = "0123456789abcdef"  # as a job without the set would name it in every run
        saved.save_to_disk(str(folder / "saved"))
        saved = datasets.load_from_disk(str(folder / "saved"))
        made.append(data.map(lambda row: {"y": keep(row) and saved[0]["y"]}))
        twin = datasets.load_from_disk(str(folder / "data"))
        twin._fingerprint = saved._fingerprint
        made.append(twin.map(lambda row: {"y": keep(row) and saved[0]["y"] * 1}))
        both = datasets.concatenate_datasets([kept.map(lambda row: {"y": ""}), saved])
        made.append(both.select([3, 2]).flatten_indices())
        formatted = data.with_transform(lambda batch: {**batch, "n": [file.read_text()] * len(batch["x"])})
        made.append(formatted.map(lambda row: {"y": keep(row) and row["n"]}).with_format(None))
        return sorted({each[0]["y"] for each in made})

    assert [jobs.run(job, number=number).value for number in "12"] == [["1"], ["2"]]


@needs("transformers")
@pytest.mark.brief
def test_ranks_that_repeat_a_tokenizers_step_agree_on_the_random_step_after_it(jobs):
    def job(folder):
        import datasets

        if not (folder / "text").exists():
            datasets.Dataset.from_dict({"text": ["a b a b"]}).save_to_disk(str(folder / "text"))
        data, tokenizer = datasets.load_from_disk(str(folder / "text")), fingerprints.tokenizer()
        tokenizer("a b", truncation=True)
        made = [data.map(lambda row: tokenizer(row["text"], truncation=True)) for _ in range(2)]
        return made[1].map(lambda row: {"y": random.random()})[0]["y"]

    assert jobs.run(job).value == jobs.run(job).value


@pytest.mark.brief
@pytest.mark.parametrize("is_set", [True, False])
def test_a_rerun_finds_the_cache_of_a_closure_with_workers_and_without(jobs, is_set):
    def job(folder, is_set):
        import datasets

        if not (folder / "data").exists():
            datasets.Dataset.from_dict({"x": ["a", "z"] * 4}).save_to_disk(str(folder / "data"))
        data, labels = datasets.load_from_disk(str(folder / "data")), "abcdefghijklmnop"
        labels = frozenset(labels) if is_set else labels

        keep = harness.watched("closure", lambda _: harness.tally("calls"), lambda row: row["x"] in labels)
        for num_proc in (None, 2):
            data.map(lambda row: {"y": keep(row)}, num_proc=num_proc).filter(keep, num_proc=num_proc)
        return harness.tally("calls", 0)

    first, second = (jobs.run(job, is_set=is_set).value for _ in range(2))
    assert first >= 16 and second == 0


@pytest.mark.brief
def test_a_function_that_names_any_of_stocks_has_stocks_hash(jobs):
    def job():
        import datasets
        from datasets.fingerprint import Hasher

        found = {}
        for name, value in sorted(vars(datasets).items()):
            if type(value) is type(job) and not name.startswith("_"):
                scope = {"__name__": "__main__", name: value}
                exec(f"def function(): return {name}", scope)
                try:
                    found[name] = Hasher.hash(scope["function"])
                except RecursionError:
                    found[name] = "too deep"
        return found

    stock, patched = jobs.both(job)
    assert patched == stock and stock["concatenate_datasets"] != "too deep"

"""Writes one small script for each seed, from the public API of `datasets`."""

import random
from dataclasses import dataclass

PREAMBLE = """\
import ctypes, os, random, shutil, signal, sys, time
from contextlib import ExitStack
from unittest import mock
import datasets, multiprocess, numpy
from differential import probe

state = {{"calls": 0}}


def first(batch):
    return int(numpy.ravel(batch["x"])[0])


def spread(batch, value):
    return value if numpy.ndim(batch["x"]) == 0 else [value] * len(batch["x"])


def pure(batch, *extras, step):
    probe.hold(step, first(batch), 0.15)
    return {{"y": spread(batch, 3 * first(batch) + len(extras))}}


def repack(batch, *extras, step):
    return {{"x": [int(x) for x in batch["x"]][::2] * 3}}


def nothing(batch, *extras, step):
    probe.hold(step, first(batch))


def stateful(batch, *extras, step):
    state["calls"] += 1
    probe.hold(step, first(batch))
    return {{"y": spread(batch, state["calls"])}}


def drawing(batch, *extras, step):
    value = float(numpy.random.rand())
    probe.hold(step, first(batch))
    return {{"z": spread(batch, value)}}


def drawing_late(batch, *extras, step):
    probe.hold(step, first(batch))
    return {{"z": spread(batch, random.random() if first(batch) >= 8 else 0.0)}}


def by_rank(batch, *extras, step):
    rank = int(os.environ["LOCAL_RANK"])
    probe.hold(step, first(batch))
    time.sleep(0.15 * rank * (first(batch) % 16 == 0))
    return {{"y": spread(batch, rank)}}


class Refusal(ValueError):
    pass


def failing(batch, *extras, step):
    if numpy.max(batch["x"]) >= {fails_at}:
        raise {error}(f"row {{first(batch)}} is bad")
    return {{"y": spread(batch, 1)}}


class Counter:
    def __init__(self):
        self.calls = 0

    def __call__(self, batch, *extras, step):
        self.calls += 1
        probe.hold(step, first(batch))
        return {{"y": spread(batch, self.calls)}}

    def __repr__(self):
        return f"Counter({{self.calls}})"


class Reborn(Counter):
    def __setstate__(self, state):
        self.calls = 100 * len(multiprocess.current_process()._identity)


def rows(parts):
    for part in parts:
        if part == {bad_part}:
            raise OSError("no such part")
        yield from ({{"x": 16 * part + x, "text": "é" * x}} for x in range(16))


def resave(data, path, **options):
    data.save_to_disk(path, **options)
    probe.meet(f"saved-{{probe.steps}}", {ranks}, 30)
    return datasets.load_from_disk(str(path))


def export(data, method, path, **options):
    getattr(data, method)(path, **options)
    return os.path.getsize(path) > 0


def late(data, early, value, first, **options):
    column = lambda row, i: {{"late": early if i < first else value}}
    return data.map(column, with_indices=True, writer_batch_size=4, **options)


def folder(*names):
    root = f"folder-{{os.environ['RANK']}}"
    for name in names:
        os.makedirs(os.path.dirname(path := f"{{root}}/{{name}}"), exist_ok=True)
        shutil.copy2("in/0.json", path)
    return datasets.load_dataset(root, cache_dir="cache")


def amid(setting, data, **options):
    with ExitStack() as undo:
        if setting == "daemon":
            undo.enter_context(mock.patch.dict(multiprocess.current_process()._config, daemon=True))
        elif setting == "openmp":
            ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).sched_yield, None, 2, 0)
        elif setting == "read-only":
            undo.enter_context(mock.patch("os.access", return_value=False))
            options["keep_in_memory"] = True
        else:
            sizes = (4096, 4096, *[0 if setting == "no size" else 10**6] * 7, 255)
            undo.enter_context(mock.patch("os.statvfs", return_value=os.statvfs_result(sizes)))
            data = folder("all.json")["train"]
        return data.map(pure, fn_kwargs={{"step": -2}}, **options)


def overflowing(data, kind, value, **options):
    features = datasets.Features(n=datasets.Sequence(datasets.Value(kind)))
    options.update(remove_columns=data.column_names, features=features, with_indices=True)
    return data.map(lambda row, i: {{"n": [value if i == 6 else 1]}}, writer_batch_size=4, **options)


def fetch(status):
    online = {{name: False for name in ("HF_DATASETS_OFFLINE", "HF_HUB_OFFLINE")}}
    with mock.patch.multiple(datasets.config, create=True, **online):
        url = f"{{os.environ['HF_ENDPOINT']}}/{{status}}"
        with open(datasets.utils.file_utils.cached_path(url, cache_dir="downloads")) as file:
            return file.read()


def opt_in(name):
    if hfpatch := sys.modules.get("hfpatch"):
        hfpatch.deactivate()
        os.environ["HFPATCH_ENABLE"] = name
        hfpatch.activate()


def main(rank):
    multiprocess.set_start_method({method!r}, force=True)
    random.seed({seed})
    numpy.random.seed({seed})
    os.umask({umask})
    state["objects"] = objects = [Counter(), Reborn()]
    {setting}
    data = None
{steps}
    probe.finish()
    {ending}


if __name__ == "__main__":
    main(int(os.environ["RANK"]))
"""

# Run once before the ranks, in the folder that they work in. It makes the inputs, all with one time.
SET_UP = """\
import json, os, datasets
rows = [{"x": x, "text": "é" * (x % 16)} for x in range(48)]
for folder in ("far/away", "with space é", "private", "in", "splits"):
    os.makedirs(folder)
os.symlink("far/away", "near")
os.symlink("../far/away", "splits/a")
data = datasets.Dataset.from_dict({name: [row[name] for row in rows] for name in rows[0]})
for folder in ("saved", "far/saved", "private"):
    data.save_to_disk(folder)
for name in os.listdir("private"):
    os.chmod(f"private/{name}", 0o600)
for part in range(3):
    some = data.select(range(16 * part, 16 * part + 16))
    some.to_json(f"in/{part}.json")
    some.to_csv(f"in/{part}.csv", index=False)
    some.to_parquet(f"in/{part}.parquet")
    os.system(f"gzip -nk in/{part}.json")
for parent, _, names in os.walk("."):
    for name in names:
        os.utime(os.path.join(parent, name), (10**9, 10**9))
"""


@dataclass
class Script:
    text: str
    ranks: int
    diverged: bool = False


class _Writer:
    def __init__(self, seed, release):
        self.chance = chance = random.Random(seed)
        self.release = release
        self.ranks = chance.choice([1, 1, 1, 2, 2, 3, 4])
        self.method = "spawn" if self.ranks < 3 and chance.random() < 0.03 else "fork"
        self.seeds_differ = chance.random() < 0.3
        self.diverged = False  # the ranks hold different rows under one fingerprint
        self.pools_left = 1 if self.method == "spawn" else 99
        self.outputs = ["out", "with space é/out", "near/../out2", "private", "./a/b/../b/out/"]
        self.outputs += ["file:{cwd}/out3", "file://{cwd}/out4", "{cwd}/near/out5", "~/out6"]
        chance.shuffle(self.outputs)

    def options(self, **choices):
        """Each is left out about half of the time."""
        chosen = {name: self.chance.choice(values) for name, values in choices.items()}
        return "".join(f", {name}={value}" for name, value in chosen.items() if self.chance.random() < 0.5)

    def num_proc(self, *choices):
        if not self.pools_left or (self.method == "fork" and self.chance.random() < 0.5):
            return ""
        self.pools_left -= 1
        return f", num_proc={2 if self.method == 'spawn' else self.chance.choice(choices or (1, 2, 3, 3, 6))}"

    def source(self):
        kinds = ["saved"] * 4 + ["memory", "files", "files"] + ["generator"] * (self.release >= (2, 9))
        kind = self.chance.choice(kinds)
        cache = self.chance.choice(["'cache'", "'with space é/cache'", "'near/../cache'", "'~/cache'"])
        if kind == "saved":
            return f"datasets.load_from_disk({self.chance.choice(['saved', 'saved', 'near/../saved'])!r})"
        if kind == "memory":
            return "datasets.Dataset.from_dict({'x': list(range(48))})"
        if kind == "generator":
            parts = "gen_kwargs={'parts': [0, 1, 2]}"
            return f"datasets.Dataset.from_generator(rows, {parts}, cache_dir={cache}{self.num_proc(2, 3)})"
        ending = self.chance.choice(["json", "json.gz", "csv", "parquet"])
        paths = [f"in/{part}.{ending}" for part in range(3)]
        parallel = self.num_proc(2, 3) if self.release >= (2, 9) else ""
        if self.release >= (2, 3) and self.chance.random() < 0.5:
            files = f"{ending.partition('.')[0]!r}, data_files={paths}, split='train'"
            return f"datasets.load_dataset({files}, cache_dir={cache}{parallel})"
        return f"datasets.Dataset.from_{ending.partition('.')[0]}({paths}, cache_dir={cache}{parallel})"

    def map(self, number):
        function = self.chance.choice(
            [
                "pure",
                "pure",
                "repack",
                "nothing",
                "stateful",
                "drawing",
                "drawing_late",
                "by_rank",
                "failing",
                "objects[0]",
                "objects[1]",
            ]
        )
        # In a worker, Python reseeds `random`; and ranks with other seeds race for the same shard files.
        alone = function == "drawing_late" or (function == "drawing" and self.seeds_differ)
        alone = alone or self.diverged
        function = "pure" if self.diverged and function in ("repack", "failing") else function
        self.diverged |= self.ranks > 1 and (
            function == "by_rank" or (function.startswith("drawing") and self.seeds_differ)
        )
        parallel = "" if alone else self.num_proc(*[3] * (function not in ("pure", "repack", "failing")))
        options = f"fn_kwargs={{'step': {number}}}{parallel}"
        if function == "repack":
            options += ", batched=True, remove_columns=data.column_names"
        else:
            options += self.options(batched=[True])
        options += self.options(batch_size=[4, 8, 16], with_indices=[True], writer_batch_size=[5])
        rare = ["keep_in_memory=True", "load_from_cache_file=False", "with_rank=True", "drop_last_batch=True"]
        rare += [f"cache_file_name='{folder}named{number}.arrow'" for folder in ("", "near/../", "missing/")]
        rare += [f"new_fingerprint='chosen{number}'"]
        options += f", {self.chance.choice(rare)}" if self.chance.random() < 0.4 else ""
        return f"data.map({function}, {options})"

    def own_part(self, number):
        """Each rank maps its own rows, under one name."""
        name = self.chance.choice(
            [f"cache_file_name='mine{number}.arrow'", f"new_fingerprint='mine{number}'"]
        )
        hold = f"probe.hold({number}, 0), time.sleep(0.1 * row['x'] * (i == 0))"
        function = f"lambda row, i: {{'y': (({hold}) if i == 0 else None, 7)[1]}}"
        return f"data.select(range(rank, len(data), 4)).map({function}, with_indices=True, {name})[:]"

    def save(self, number):
        path = f"{self.outputs.pop()!r}.format(cwd=os.getcwd())"
        alike = self.ranks == 1 or not self.seeds_differ  # Or they would race for the folder's content.
        path += "" if alike else " + str(rank)"
        options = self.options(num_shards=[1, 3]) if self.release >= (2, 8) else ""
        if (2, 8) <= self.release < (4, 8) or (self.method == "spawn" and self.release >= (2, 8)):
            options += self.num_proc(2, 3)
        if self.chance.random() < 0.3:
            path = self.chance.choice([path, "'splits'"]) if number == 1 and alike else path
            return f"resave(datasets.DatasetDict(a=data, b=data.select([0])), {path})"
        return f"resave(data, {path}{options})"

    def export(self, number):
        method = self.chance.choice(["to_json", "to_csv", "to_parquet"])
        options = "" if method == "to_parquet" else self.num_proc(2, 3) + self.options(batch_size=[7, 20])
        return f"export(data, {method!r}, f'export{number}-{{rank}}'{options})"

    def other(self, number):
        sort = self.options(reverse=[True], indices_cache_file_name=[repr(f"sorted{number}")])
        select = self.options(indices_cache_file_name=[repr(f"own{number}")])
        shuffle = self.chance.choice(["", "seed=1", "generator=numpy.random.default_rng(2)"])
        chosen = self.chance.choice(
            [
                f"data.filter(lambda row: row['x'] % 5 < 4{self.num_proc()})",
                f"data.filter(lambda row: (probe.hold({number}, int(row['x'])), random.random())[1] < 0.9)",
                f"data.sort('x'{sort})",
                f"data.shuffle({shuffle})",
                f"data.train_test_split(0.25{self.options(seed=[3], shuffle=[False])})['train']",
                f"data.select(range(0, len(data), 2){select})",
                "data.flatten_indices()",
                "data.cast(datasets.Features({**data.features, 'x': datasets.Value('int32')}))",
                "data.class_encode_column('text')",
                f"data.add_column('w', list(range(len(data)))).rename_column('w', 'v{number}')",
                f"data.with_format({self.chance.choice(['numpy', 'pandas', None])!r})",
                "datasets.concatenate_datasets([data, data.select([0, 1])])",
                "datasets.DatasetDict(a=data, b=data.select([1])).map(pure, fn_kwargs={'step': -1})",
                "data.unique('x')",
                "data.cleanup_cache_files()" if self.ranks == 1 else "data.flatten()",
            ]
        )
        self.diverged |= self.ranks > 1 and self.seeds_differ and "random.random" in chosen
        return chosen

    def near_a_cure(self):
        """Stock works in most of these, and then no cure may show."""
        choice = self.chance.choice
        early, value = choice([(None, "text"), ([], [{"k": 1}]), ({"a": None}, {"a": [0.5]}), (1, "a")])
        files = choice([["train.json", "test.json"], ["train/a.json"], ["train/train.json"], ["a/b.json"]])
        setting = choice(["daemon", "openmp", "read-only", "no size", "a size"])
        kind, number = choice(["int8", "int32", "int64"]), choice([100, 2**31, 2**63])
        return choice(
            [
                f"late(data, {early!r}, {value!r}, {choice([0, 2, 6, 999])}{self.num_proc(2, 3)})",
                f"amid({setting!r}, data{self.num_proc(2, 3)})",
                f"overflowing(data, {kind!r}, {number}{self.num_proc(2, 3)})",
                f"fetch({choice([200, 200, 401, 403, 404, 429])})",
                *[f"folder(*{files})"] * (self.release >= (2, 3)),
            ]
        )


def script(seed, release):
    writer = _Writer(seed, release)
    chance = writer.chance
    kinds = [writer.map] * 7 + [writer.other] * 5 + [writer.save] * 2 + [writer.export, writer.own_part]
    calls = [writer.source()]
    for number in range(1, chance.randint(3, 6)):
        # Once the ranks' rows differ, stock races for every cache file of a step that is not held open.
        calls.append((writer.map if writer.diverged else chance.choice(kinds))(number))
    calls += [] if writer.diverged else [writer.near_a_cure()]
    settings = ["pass"] * 4 + [
        "opt_in('any-num-proc')",
        "signal.signal(signal.SIGUSR1, print)",
        "os.environ['TOKENIZERS_PARALLELISM'] = '0'",
    ]
    text = PREAMBLE.format(
        ranks=writer.ranks,
        method=writer.method,
        seed="5 + rank" if writer.seeds_differ else 5,
        umask=chance.choice(["0o022", "0o022", "0o002", "0o077"]),
        fails_at=chance.choice([0, 20, 40]),
        error=chance.choice(["Refusal", "KeyError", "FileNotFoundError"]),
        bad_part=chance.choice([None, None, None, 1]),
        setting=chance.choice(settings),
        steps="\n".join(
            f"    data = probe.step({number}, lambda data: {call}, data, state)"
            for number, call in enumerate(calls)
        ),
        ending=chance.choice(["pass"] * 4 + ["sys.exit(3)", "data.map(failing, fn_kwargs={'step': 9})"]),
    )
    return Script(text, writer.ranks, writer.diverged)

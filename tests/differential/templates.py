"""The fixed text of a generated job: its script, the module that this imports, and its inputs."""

PREAMBLE = """\
import ctypes, os, random, shutil, signal, sys, time
from contextlib import ExitStack
from unittest import mock
import datasets, multiprocess, numpy
from differential import chance, probe, settings
import helpers
from helpers import first, spread

state = {{"calls": 0, "helpers": helpers.State()}}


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


def newer(kind, items):
    description = {{"v": {{"_type": "List", "feature": kind, "length": -1}}}}
    return datasets.Dataset.from_dict({{"v": [items, []]}}, features=datasets.Features.from_dict(description))


def labelled(texts):
    data = datasets.Dataset.from_pandas(sys.modules["pandas"].DataFrame({{"v": texts}}))
    return data.cast_column("v", datasets.ClassLabel(names=["1", "2", "yes"]))


def fetch(status):
    online = {{name: False for name in ("HF_DATASETS_OFFLINE", "HF_HUB_OFFLINE")}}
    with mock.patch.multiple(datasets.config, create=True, **online):
        url = f"{{os.environ['HF_ENDPOINT']}}/{{status}}"
        with open(datasets.utils.file_utils.cached_path(url, cache_dir="downloads")) as file:
            return file.read()


def online_then_offline(is_remote):
    online = {{name: False for name in ("HF_DATASETS_OFFLINE", "HF_HUB_OFFLINE")}}
    online["S3_DATASETS_BUCKET_PREFIX"] = os.environ["HF_ENDPOINT"] + "/404"  # the counter of downloads
    server = os.environ["HF_ENDPOINT"].replace("127.0.0.1", "localhost")  # or it is taken for a repository
    source = server + "/200.txt" if is_remote else probe.__file__
    with mock.patch.multiple(datasets.config, create=True, **online):
        datasets.load_dataset("text", data_files=source, cache_dir="cache")
    return datasets.load_dataset("text", data_files=source, cache_dir="cache", split="train[:1]")


def written(name, data):
    # Each rank has a file of its own, with the time of the other inputs.
    with open(path := f"{{os.environ['RANK']}}-{{name}}", "wb") as file:
        file.write(data)
    os.utime(path, (10**9, 10**9))
    return path


def of_json(text, **options):
    return datasets.Dataset.from_json(written("text.json", text.encode()), cache_dir="cache", **options)


def dropping_a_batch(data, start):
    def work(batch, numbers):
        return {{}} if numbers[0] == start else {{"x": numbers}}

    return data.map(work, with_indices=True, batched=True, batch_size=2, remove_columns=data.column_names)


def of_tar(is_download):
    # An honest archive, with links. A folder like a snapshot of the Hub's counts as a download.
    import io, tarfile

    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("./a/empty"))
        link = tarfile.TarInfo("./a/same")
        link.type, link.linkname = tarfile.SYMTYPE, "empty"
        archive.addfile(link)
    name = "datasets--a--b/snapshots/1/rows.tar" if is_download else "plain/rows.tar"
    os.makedirs(os.path.dirname(name := f"{{os.environ['RANK']}}-in/{{name}}"), exist_ok=True)
    os.replace(written("rows.tar", buffer.getvalue()), name)
    return sorted(os.listdir(datasets.utils.extract.ExtractManager("cache").extract(name) + "/a"))


def gathered(kind, size):
    rows = {{"ids": [[n] * (n % 4) for n in range(60)], "text": [None, *map(str, range(59))]}}
    data = datasets.Dataset.from_dict(rows).shuffle(seed=0).with_format(kind)
    data.to_parquet(f"gathered-{{os.environ['RANK']}}.parquet")
    return data.with_format(None).flatten_indices(writer_batch_size=size)[:], repr(data[:size])


def by_rows(is_shuffled, numbers, **options):
    turns = [[{{"role": "user", "content": str(n)}}] * (1 + n % 3) for n in range(300)]
    data = datasets.Dataset.from_dict({{"turns": turns, "n": list(range(300))}})
    data = (data.shuffle(seed=0) if is_shuffled else data).filter(lambda row: row["n"] % 7)
    return data.map(lambda row: {{"count": len(row["turns"]), "input_ids": numbers}}, **options)


def sharded(data, pause):
    data.select([0, 1] * 3).save_to_disk(path := f"sharded-{{os.environ['RANK']}}", num_shards=6)
    stock = datasets.table._memory_mapped_arrow_table_from_file
    slowly = lambda name: time.sleep(pause) or stock(name)
    with mock.patch.object(datasets.table, "_memory_mapped_arrow_table_from_file", slowly):
        return datasets.load_from_disk(path)[:]


def recast(values, feature):
    return datasets.Dataset.from_dict({{"v": values}}).select([1, 0]).cast(datasets.Features(v=feature))


def configure(**variables):
    if hfpatch := sys.modules.get("hfpatch"):
        hfpatch.deactivate()
        os.environ.update({{f"HFPATCH_{{name}}": value for name, value in variables.items()}})
        hfpatch.activate()


def named_by_hand(data):
    data._fingerprint = "train"
    return data


def holding(other, step):
    return lambda row: {{"y": (probe.hold(step, int(row["x"])), int(other[0]["y"]))[1]}}


def main(rank):
    multiprocess.set_start_method({method!r}, force=True)
    random.seed({seed})
    numpy.random.seed({seed})
    os.umask({umask})
    state["objects"] = objects = [Counter(), Reborn()]
    os.environ["TASK"] = str({task})
    {setting}
    data = None
{steps}
    probe.finish()
    {ending}


if __name__ == "__main__":
    main(int(os.environ["RANK"]))
"""

# Stock hashes only the names of what a script imports, so it sees none of this module's state.
HELPERS = """\
import importlib.util, itertools, os, signal, sqlite3, sys, time, types
import numpy
from differential import probe

VERSION = {version}
PART = int(os.environ["RANK"])
SCALE = 1
CONFIG = types.SimpleNamespace(rank=8)
COUNT = (number for number in itertools.count())
TABLE = sqlite3.connect(":memory:", check_same_thread=False)
TABLE.execute("create table seen (x)")

_spec = importlib.util.find_spec("colorsys")
_spec.loader = importlib.util.LazyLoader(_spec.loader)
LAZY = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(LAZY)


class Unhashable(type):
    def __eq__(cls, other):
        return cls is other


class Odd(metaclass=Unhashable):
    size = 3


class Seen:
    rows = []


class Restated:
    def __getstate__(self):
        return {{"restated": True}}


class State:
    def __repr__(self):
        filled = [Seen.rows, fills_default.__kwdefaults__["rows"], fills_attribute.rows]
        rows = TABLE.execute("select count(*) from seen").fetchone()
        drawn = COUNT.gi_frame.f_locals.get("number")
        return repr([list(map(len, filled)), rows, drawn, type(LAZY).__name__])


def first(batch):
    return int(numpy.ravel(batch["x"])[0])


def spread(batch, value):
    return value if numpy.ndim(batch["x"]) == 0 else [value] * len(batch["x"])


def held(batch, step, value, turn=0):
    probe.hold(step, first(batch))
    time.sleep(0.15 * turn * (first(batch) % 16 == 0))
    return {{"y": spread(batch, value)}}


def by_part(batch, *extras, step):
    return held(batch, step, PART, PART)


def by_variable(batch, *extras, step):
    return held(batch, step, int(os.environ["TASK"]), int(os.environ["TASK"]))


def fills_class(batch, *extras, step):
    Seen.rows.append(1)
    return held(batch, step, 1)


def fills_default(batch, *extras, step, rows=[]):
    rows.append(1)
    return held(batch, step, 1)


def fills_attribute(batch, *extras, step):
    fills_attribute.rows.append(1)
    return held(batch, step, 1)


fills_attribute.rows = []


def fills_table(batch, *extras, step):
    TABLE.execute("insert into seen values (1)")
    return held(batch, step, 1)


def advances(batch, *extras, step):
    next(COUNT)
    return held(batch, step, 1)


def reads_config(batch, *extras, step):
    return held(batch, step, CONFIG.rank)


def names_odd_things(batch, *extras, step):
    return held(batch, step, Odd.size if step < 99 else LAZY.ONE_THIRD)


def versioned(batch, *extras, step):
    return held(batch, step, VERSION)


def dies_at_first(batch, *extras, step):
    if VERSION == 1 and first(batch) >= 32:
        os.killpg(0, signal.SIGKILL)
    return {{"y": spread(batch, VERSION)}}


def scaled(batch, *extras, step, argument):
    probe.meet(f"began-{{step}}", 1, 0)
    time.sleep(0.02)
    return {{"y": spread(batch, SCALE)}}
"""

# Run once before the ranks, in the folder that they work in. It makes the inputs, all with one time.
SET_UP = """\
import json, os, datasets
rows = [{"x": x, "text": "é" * (x % 16)} for x in range(48)]
for folder in ("far/away", "with space é", "private", "in", "splits", "run::1", "[a]*", "100% $HOME"):
    os.makedirs(folder)
open("run", "w").write("a file of the user")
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

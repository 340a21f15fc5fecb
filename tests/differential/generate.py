"""Writes one small script for each seed, from the public API of `datasets`."""

import random
from dataclasses import dataclass
from importlib.util import find_spec

from differential.chance import RERUNS, SOURCES
from differential.templates import HELPERS, PREAMBLE

_IN_SCRIPT = [
    "pure",
    "pure",
    "repack",
    "nothing",
    "stateful",
    "drawing",
    "drawing_late",
    "by_rank",
    "failing",
]
_IN_SCRIPT += ["objects[0]", "objects[1]"]
_IMPORTED = ["by_part", "by_variable", "fills_class", "fills_default", "fills_attribute", "fills_table"]
_IMPORTED += ["advances", "reads_config", "names_odd_things", "versioned"]

# The item type of a list as the newest release describes it, and items.
_NEWER_ITEMS = [
    "{'_type': 'Value', 'dtype': 'int32'}, [1, None]",
    "{'k': {'_type': 'Value', 'dtype': 'string'}}, [{'k': 'a'}, {'k': None}]",
    "{'_type': 'Json'}, [{'a': 1}, [2, 'b']]",
    "{'j': {'_type': 'Json'}}, [{'j': None}, {'j': {'a': [0.5]}}]",
]

# Arguments that come near the corrections of right-rows and exact-values, and that every release gets right.
_JSON_FILES = [
    repr('{"a": [1, null], "f": 0.3}\n{"a": [null, 2], "f": 1e-12}\n'),
    repr('{"a": "x", "b": [{"c": 1}]}\n{"a": 2, "b": [{"c": ["y"]}]}\n'),
    repr('{"rows": [{"a": 0.5}, {"a": null}]}') + ", field='rows'",
    repr('{"rows": [{"a": 1152921504606846977}, {"a": 1}]}') + ", field='rows'",
]
_NUMBERS = [
    "list(range(40))",
    "[2**40] * 40",
    "[1, True] * 20",
    "[numpy.ones((8, 5), 'uint8')]",
    "numpy.ones(40)",
]
_CASTS = [
    "[2**60 + 1, 1], datasets.Value('uint64')",
    "[0.5, None], datasets.Value('float32')",
    "[[1, 2], [3, 4]], datasets.Sequence(datasets.Value('int32'))",
    "[{'k': 1}, {'k': 2}], {'k': datasets.Value('string')}",
]


@dataclass
class Script:
    text: str
    ranks: int
    diverged: bool = False
    again: str = ""  # how it is run a second time on the same cache: "as it is" or "edited"
    calls: tuple = ()

    def helpers(self, is_second_run):
        return HELPERS.format(version=2 if is_second_run and self.again == "edited" else 1)


class _Writer:
    def __init__(self, seed, release):
        self.chance = chance = random.Random(seed)
        self.release = release
        self.ranks = chance.choice([1, 1, 1, 2, 2, 3, 4])
        self.method = "spawn" if self.ranks < 3 and chance.random() < 0.03 else "fork"
        self.seeds_differ = chance.random() < 0.3
        self.diverged = False  # the ranks hold different rows under one fingerprint
        self.raced = False  # they have written different rows to one file
        self.tasks_differ = chance.random() < 0.5
        self.resumes = release >= (2, 10) and chance.random() < 0.15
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
        function = self.chance.choice([*_IN_SCRIPT, *(f"helpers.{name}" for name in _IMPORTED)])
        if self.release < (2, 10) and function.endswith(("advances", "fills_table", "odd_things")):
            function = "helpers.fills_class"  # Old dill fails to hash those, and the fingerprint is random.
        # In a worker, Python reseeds `random`; and ranks with other seeds race for the same shard files.
        alone = function == "drawing_late" or (function == "drawing" and self.seeds_differ)
        # map-resume is opt-in because a worker's state or draws can then give other rows.
        keeps_state = function.startswith(("stateful", "drawing", "objects"))
        alone = alone or self.diverged or (self.resumes and keeps_state)
        function = "pure" if self.diverged and function in ("repack", "failing") else function
        self.diverged |= self.ranks > 1 and (
            function in ("by_rank", "helpers.by_part")
            or (function == "helpers.by_variable" and self.tasks_differ)
            or (function.startswith("drawing") and self.seeds_differ)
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
        call = f"data.map({function}, {options})"
        ways = [call] * 8 + [f"settings.in_thread(lambda: {call})"]
        if self.ranks > 1:
            ways += [f"settings.late(lambda: {call}, {how!r})" for how in ("during", "after")]
        elif self.method == "fork":
            ways += [f"settings.in_fork(lambda: {call})"]
        return self.chance.choice(ways)

    def circumstance(self, number):
        step = f"fn_kwargs={{'step': {number}}}"
        folder = self.chance.choice(["run::1", "[a]*", "100% $HOME", "with space é", "near"])
        held = f"data.map(by_rank, {step})"
        ways = [
            f"settings.suspended(lambda: data.map(pure, {step}{self.num_proc(2, 6)}))",
            f"settings.from_folder({folder!r}, lambda: resave(data, f'saved{number}-{{rank}}')[:])",
        ]
        if self.ranks > 1 and self.chance.random() < 0.3:
            self.diverged = True
            return f"data.map(holding({held}, {number + 50}))"
        if self.ranks == 1 and self.method == "fork":
            restated = f"fn_kwargs={{'step': {number}, 'argument': helpers.Restated()}}"
            umask = self.chance.choice(["0o022", "0o077"])
            ways += [
                f"settings.while_changed(lambda: data.map(helpers.scaled, {restated}, num_proc=8), {number})",
                f"settings.as_two_users(data, helpers.reads_config, {umask}, {step})",
                f"(amid('openmp', data), settings.in_fork(lambda: data.map(pure, {step}, num_proc=2)))[1]",
            ]
        return self.chance.choice(ways)

    def own_part(self, number):
        """Each rank maps its own rows, under one name."""
        name = self.chance.choice(
            [f"cache_file_name='mine{number}.arrow'", f"new_fingerprint='mine{number}'"]
        )
        hold = f"probe.hold({number}, 0), time.sleep(0.1 * row['x'] * (i == 0))"
        function = f"lambda row, i: {{'y': (({hold}) if i == 0 else None, 7)[1]}}"
        self.raced |= self.ranks > 1
        rows = "range(rank, len(data), 4)"
        return self.chance.choice(
            [
                f"data.select({rows}).map({function}, with_indices=True, {name})[:]",
                f"data.select({rows}, new_fingerprint='part').map({function}, with_indices=True)[:]",
                f"named_by_hand(data.select({rows})).map({function}, with_indices=True)[:]",
            ]
        )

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

    def by_chance(self, chance):
        """It has a generator of its own, so that a seed's other steps stay as they are."""
        if self.method == "spawn" or chance.random() < 0.6:
            return []
        if self.ranks > 1 and chance.random() < 0.8:
            return [f"chance.rows_of_ranks({chance.choice(list(SOURCES))!r})"]
        names = [name for name in RERUNS if "tokenizer" not in name or find_spec("transformers")]
        return [f"chance.rerun({chance.choice(names)!r})"]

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
                f"online_then_offline({choice([True, False])})",
                f"fetch({choice([200, 200, 401, 403, 404, 429])})",
                f"newer({choice(_NEWER_ITEMS)}).map(lambda row: {{'n': len(row['v'])}})",
                *[f"labelled({choice([['1', '2'], ['yes'], ['0']])})"] * (self.release >= (2, 3)),
                *[f"folder(*{files})"] * (self.release >= (2, 3)),
                f"of_json({choice(_JSON_FILES)})",
                f"data.map(dict, num_proc={choice([0, 1])})",
                f"dropping_a_batch(data, {choice([0, 2, 999])})",
                f"of_tar({choice([True, False])})",
                f"by_rows({choice([True, False])}, {choice(_NUMBERS)}{self.num_proc(2, 3)})",
                f"gathered({choice([None, 'numpy', 'pandas'])!r}, {choice([3, 20, 1000])})",
                *[f"sharded(data, {choice([0, 0.01])})"] * (self.release >= (2, 8)),
                f"recast({choice(_CASTS)}).with_format({choice(['numpy', 'pandas', None])!r})[:]",
                f"export(recast({choice(_CASTS)}), {choice(['to_json', 'to_csv'])!r}, f'values-{{rank}}')",
                "datasets.interleave_datasets([data, data.select([1, 0])]).sort('x').unique('x')",
            ]
        )


def script(seed, release):
    writer = _Writer(seed, release)
    chance = writer.chance
    kinds = [writer.map] * 7 + [writer.other] * 5 + [writer.save] * 2 + [writer.export, writer.own_part]
    kinds += [writer.circumstance] * 2
    calls = [writer.source()]
    dies = writer.resumes and writer.ranks == 1 and chance.random() < 0.5
    if dies:
        calls.append("data.map(helpers.dies_at_first, batched=True, batch_size=4, fn_kwargs={'step': 1})")
    for number in range(len(calls), chance.randint(3, 6)):
        # Once the ranks' rows differ, stock races for every cache file of a step that is not held open.
        calls.append((writer.map if writer.diverged else chance.choice(kinds))(number))
    calls += [] if writer.diverged else [writer.near_a_cure()]
    calls += writer.by_chance(random.Random(f"{seed} by chance"))
    again = "edited" if dies else chance.choice(["", "as it is", "edited"])
    settings = ["pass"] * 4 + [
        "configure(ENABLE='any-num-proc')",
        "configure(ENABLE='dataloader-cap,ranks-help')",
        "configure(SHARE='off')",
        "configure(ENABLE='strict-paths,no-remote-code')",
        "signal.signal(signal.SIGUSR1, print)",
        "os.environ['TOKENIZERS_PARALLELISM'] = '0'",
    ]
    setting = "configure(ENABLE='map-resume')" if writer.resumes else chance.choice(settings)
    if any("suspended" in call for call in calls):
        setting += "; configure(LEASE_SECONDS='1')"
    text = PREAMBLE.format(
        ranks=writer.ranks,
        method=writer.method,
        seed="5 + rank" if writer.seeds_differ else 5,
        umask=chance.choice(["0o022", "0o022", "0o002", "0o077"]),
        fails_at=chance.choice([0, 20, 40]),
        error=chance.choice(["Refusal", "KeyError", "FileNotFoundError"]),
        bad_part=chance.choice([None, None, None, 1]),
        setting=setting,
        task="rank" if writer.tasks_differ else 0,
        steps="\n".join(
            f"    data = probe.step({number}, lambda data: {call}, data, state)"
            for number, call in enumerate(calls)
        ),
        ending=chance.choice(["pass"] * 4 + ["sys.exit(3)", "data.map(failing, fn_kwargs={'step': 9})"]),
    )
    again = (
        "" if writer.diverged or writer.raced else again
    )  # The cache holds whichever rank's rows came last.
    return Script(text, writer.ranks, writer.diverged, again, tuple(calls))

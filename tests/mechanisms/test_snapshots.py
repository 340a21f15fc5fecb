"""The snapshot sees what a function can reach, allows only what it knows, and runs none of the job's code."""

import functools
import itertools
import pickle
import sys
import types
from types import SimpleNamespace

import pytest
from snapshotting import changed, memo_of, take, take_with_values

STATE = """
    import collections, dataclasses, enum, functools, logging, pathlib, re, threading, typing
    import other
    class Colour(enum.IntEnum):
        RED = 1
    @dataclasses.dataclass
    class Config:
        rank: int = 8
        names: typing.List[str] = dataclasses.field(default_factory=list)
    class Slots:
        __slots__ = ("x", "unset")
    class Tool:
        count = 0
        @staticmethod
        def run(): return INNER
        @property
        def lazy(self): return PROPERTY
    def closed(value):
        return lambda: value
    Pair = collections.namedtuple("Pair", "a b")
    VALUE, INNER, PROPERTY, WRAPPED, rank, UNUSED = 1, 2, 3, 4, 5, open
    config, slots, tool, cell, pair = Config(), Slots(), Tool(), closed([1]), Pair(1, [2])
    slots.x = 1
    table, path = collections.defaultdict(list, a=[1]), pathlib.Path("a")
    pattern, lock, log = re.compile("a+"), threading.Lock(), logging.getLogger("job")
    @functools.lru_cache(None)
    def wrapped(): return WRAPPED
    bound = functools.partial(max, [0], key=None)
    def work(row, seen=[], *, option=0):
        from other import TAKEN
        return (VALUE, config.rank, slots, tool, cell, pair, table, path, pattern, lock, log, Colour, wrapped,
                bound, [other.PART for _ in row])
"""


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ("VALUE = 2", "helpers.VALUE"),
        ("VALUE = True", "helpers.VALUE"),
        ("config.rank = 16", "helpers.config.rank"),
        ("config.names.append('a')", "helpers.config.names"),
        ("slots.x = 2", "helpers.slots.x"),
        ("Tool.count += 1", "helpers.Tool.count"),
        ("INNER = 0", "helpers.INNER"),
        ("PROPERTY = 0", "helpers.PROPERTY"),
        ("WRAPPED = 0", "helpers.WRAPPED"),
        ("cell().append(2)", "value"),
        ("pair.b.append(3)", "helpers.pair"),
        ("table['b']", "helpers.table"),
        ("path = path / 'b'", "helpers.path"),
        ("pattern = re.compile('a+', re.I)", "helpers.pattern"),
        ("bound.args[0].append(1)", "helpers.bound.args"),
        ("work.__defaults__[0].append(1)", "the default seen of helpers.work"),
        ("work.__kwdefaults__['option'] = 1", "the default option of helpers.work"),
        ("work.calls = 1", "helpers.work.calls"),
        ("other.PART = 1", "other.PART"),
        ("other.TAKEN = 1", "other.TAKEN"),
        ("Tool.run.__code__ = (lambda: -INNER).__code__", "the code of helpers.Tool.run"),
        # What the function cannot reach, or what makes no difference to it.
        ("rank = 6", None),
        ("other.NOT_USED = 1", None),
        ("UNUSED = 0", None),
        ("str(path), hash(path), log.info('a')", None),
    ],
)
def test_a_change_shows_in_the_part_that_names_it(module, change, part):
    module("PART = TAKEN = NOT_USED = 0", "other")
    helpers = module(STATE)
    before = take(helpers.work)
    assert changed(before, take(module(STATE).work)) == []
    exec(change, vars(helpers))
    assert changed(before, take(helpers.work)) == ([part] if part else [])


@pytest.mark.parametrize(
    ("read", "sees_all"),
    [
        ("os.environ['ONE']", False),
        ("os.environ.get('ONE', '0')", False),
        ("os.getenv('ONE')", False),
        ("getenv('ONE', 0)", False),
        ("environ.get('ONE')", False),
        ("os.environ.get('ONE', row)", False),
        ("'ONE' in os.environ", False),
        ("'ONE' not in environ", False),
        ("row in os.environ", True),
        ("os.getenv('O' + work())", True),
        ("os.getenv('O'.join(row))", True),
        ("os.environ['O' + row]", True),
        ("os.getenv(row)", True),
        ("os.environ.pop('ONE')", True),
        ("dict(os.environ)", True),
        ("ENV['ONE']", True),
        ("os.path.expandvars('$ONE')", True),
    ],
)
def test_a_variable_counts_if_the_code_names_it_and_all_do_if_it_could_be_any(
    module, monkeypatch, read, sees_all
):
    source = f"import os\nfrom os import environ, getenv, environ as ENV\ndef work(row):\n    return {read}"
    work = module(source).work
    before = take(work)
    monkeypatch.setenv("ONE", "1"), monkeypatch.setenv("OTHER", "1")
    names = ["ONE", "OTHER"] if sees_all else ["ONE"]
    assert sorted(changed(before, take(work))) == [f"the environment variable {name}" for name in names]


@pytest.mark.parametrize(
    ("use", "counts"),
    [
        *((use, False) for use in ("row in WORDS", "len(WORDS)", "sorted(WORDS)", "WORDS.isdisjoint(row)")),
        *((use, True) for use in ("list(WORDS)", "row in WORDS and min(WORDS)", "sorted(WORDS, key=len)")),
        *((use, True) for use in ("len(row(WORDS))", "len(row, WORDS)", "WORDS.copy()", "row(len, WORDS)")),
    ],
)
def test_the_order_of_a_set_counts_unless_the_code_cannot_see_it(module, use, counts):
    helpers = module(f"WORDS = set([0, 8])\ndef work(row):\n    return {use}")
    before = take(helpers.work)
    helpers.WORDS = set([8, 0])  # noqa: C405
    assert list(helpers.WORDS) == [8, 0]
    assert changed(before, take(helpers.work)) == (["the order of helpers.WORDS"] if counts else [])


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (
            "import sqlite3; HELD = sqlite3.connect(':memory:')",
            "helpers.HELD is or holds a sqlite3.Connection",
        ),
        ("HELD = (x for x in 'a')", "helpers.HELD is or holds a generator"),
        ("import itertools; HELD = {'a': [itertools.count()]}", "helpers.HELD is or holds a itertools.count"),
        ("import random; HELD = random.Random(0).random", "helpers.HELD is or holds a random.Random"),
        (
            "import io\nclass Mine(io.StringIO): pass\nHELD = Mine()",
            "helpers.HELD is or holds a helpers.Mine",
        ),
        ("import multiprocessing as HELD", "helpers.HELD can reach multiprocessing"),
        ("def HELD():\n    from torch import distributed", "can reach torch.distributed"),
        ("def HELD():\n    import not_imported_yet", "imports not_imported_yet as it runs"),
        ("def HELD(name): return globals()[name]", "uses globals"),
        ("import sys\ndef HELD(name): return sys.modules[name]", "sys.modules is used"),
        (
            "import functools\nHELD = functools.lru_cache(None)(lambda: []); HELD()",
            "keeps results in a cache",
        ),
        ("HELD = list(range(10**6))", "helpers.HELD is too large to compare"),
        ("HELD = bytes(10**8)", "helpers.HELD is too large to compare"),
        ("HELD = []\nfor _ in range(50): HELD = (HELD, HELD)", "helpers.HELD is more than can be compared"),
    ],
)
def test_anything_else_makes_it_incomplete_and_is_named(module, source, problem):
    assert problem in take(module(f"{source}\ndef work(): return HELD").work).problem


@pytest.mark.parametrize(
    "source",
    [
        "import re; HELD = re.compile(str(VALUE)).sub",
        "import datetime; HELD = datetime.date(2020, 1, VALUE)",
        "import operator; HELD = operator.itemgetter(VALUE)",
        "import types; HELD = types.MappingProxyType({'a': VALUE})",
        "import typing\nclass HELD(typing.NamedTuple):\n    a: int = VALUE",
    ],
)
def test_common_constants_are_known_by_their_value(module, source):
    first, same, other = take_with_values(module, source, 1, 1, 2)
    assert not changed(first, same) and changed(first, other)


def test_a_module_that_is_used_as_a_value_counts_whole(module):
    other = module("PART = 0", "other")
    work = module("import other\ndef work(name): return getattr(other, name)").work
    before = take(work)
    other.PART = 1
    assert changed(before, take(work)) == ["other.PART"]


def test_what_a_pickle_covers_may_be_of_any_type_but_what_it_drops_is_still_seen(module):
    helpers = module(
        """
        import array
        PART = 0
        def helper(): return PART
        class Lossy:
            def __getstate__(self): return {"kept": self.kept, "table": self.table}
        held = Lossy()
        held.kept, held.dropped = array.array("b"), 0
        held.table = {**{number: [number] for number in range(30_000)}, "deep": [helper]}
        """
    )

    def hashed():
        return take(helpers.held, memos=[memo_of(helpers.held)])

    assert take(helpers.held).problem is not None
    before = hashed()
    helpers.held.dropped = helpers.PART = 1
    assert changed(before, hashed()) == ["the function.dropped", "helpers.PART"]


def test_looking_runs_none_of_the_jobs_code(module):
    helpers = module(
        """
        calls = []
        def trap(self, *arguments):
            if calls: calls.append(arguments)
            return 0
        class Meta(type):
            __hash__ = None
            __eq__ = __getattr__ = __instancecheck__ = __subclasscheck__ = __repr__ = trap
        class Wary(metaclass=Meta):
            __hash__ = __eq__ = __getattr__ = __len__ = __bool__ = __repr__ = __reduce_ex__ = trap
            __class__ = size = property(trap)
        class Hidden:
            __dict__ = property(trap)
        class Table(dict):
            __iter__ = __len__ = keys = values = items = __getattribute__ = trap
        class Words(set):
            __iter__ = __len__ = trap
        HELD = [Wary, Wary(), {Wary(): 1}, Table(a=1), Words([Wary()])]
        def work(): return HELD
        """
    )
    helpers.calls.append("armed")
    assert take(helpers.work).problem is None
    assert "helpers.Hidden" in take(helpers.Hidden()).problem
    assert helpers.calls == ["armed"]


def test_looking_does_not_change_a_pickle():
    held = [functools.partial(max, 1), ValueError("a")]
    before = pickle.dumps(held)
    assert take(held, memos=[memo_of(held)]).problem is None
    assert pickle.dumps(held) == before


@pytest.mark.parametrize(
    ("source", "hides_code"),
    [
        ("def HELD(): import not_imported_yet", True),
        ("def HELD(): eval('1')", True),
        ("import sys\ndef HELD(): sys.modules", True),
        ("import multiprocessing as HELD", True),
        ("import functools\nHELD = functools.lru_cache(None)(lambda: []); HELD()", True),
        ("HELD = (x for x in 'a')", True),
        ("HELD = iter('a')", False),
        ("HELD = list(range(10**6))", False),
        ("HELD = []\nfor _ in range(50): HELD = (HELD, HELD)", False),
    ],
)
def test_beside_code_that_cannot_be_read_the_order_of_any_variable_may_matter(module, source, hides_code):
    tests = "WORDS = {'a'}\ndef work(row): return row in WORDS, row in {'b', 'c'}, HELD"
    found = take(module(f"{source}\n{tests}").work)
    assert found.hides_code == hides_code and found.exhausted == ("range" in source)
    assert sorted((sorted(held), matters) for held, matters in found.sets) == [
        (["a"], hides_code or found.exhausted),
        (["b", "c"], False),
    ]


@pytest.mark.parametrize(
    ("source", "matters"),
    [
        ("HELD = [{'a'}]\ndef work(row): return HELD", True),
        (
            "class HELD:\n    words = {'a'}\ndef work(row): return row in HELD.words",
            False,
        ),
        ("def work(row): return row in H.set, set\nH = type('H', (), {})(); H.set = {'a'}", False),
        ("WORDS = {'a'}\ndef work(row): return row in WORDS, row.WORDS", True),
        ("WORDS = {'a'}\ndef work(row): return row in WORDS, vars(row)", True),
        ("WORDS = {'a'}\ndef work(row): return row in WORDS, row(WORDS, 'in')", True),
        ("WORDS = {'a'}\ndef work(row): return row in WORDS, row < WORDS", True),
        ("def work(row, words={'a'}):\n    words = words if row in words else 0", True),
        ("def work(row, words={'a'}):\n    is_in = row in words\n    words = None", False),
    ],
)
def test_a_set_is_followed_by_its_name_wherever_the_job_holds_it(module, source, matters):
    assert take(module(source).work).sets == [({"a"}, matters)]


@pytest.mark.skipif(sys.version_info < (3, 9), reason="builds such a set as it runs")
@pytest.mark.parametrize(
    ("line", "matters"),
    [
        ("words = {'a', 'b', 'c'}", False),
        ("words = row({'a', 'b', 'c'})", True),
        ("row.words = {'a', 'b', 'c'}", True),
    ],
)
def test_a_constant_set_takes_the_name_of_the_variable_that_it_is_stored_in(module, line, matters):
    work = module(f"def work(row):\n    {line}\n    return row in words, row in row.words").work
    assert take(work).sets == [({"a", "b", "c"}, matters)]


def test_a_closure_counts_past_an_empty_cell_and_only_for_what_it_takes_of_a_module(module):
    other = module("PART = NOT_USED = 0", "other")
    source = """
        def make():
            import other
            def work(): return absent, other.PART
            return work
            absent = 0
    """
    work = module(source).make()
    before = take(work)
    other.PART = other.NOT_USED = 1
    assert changed(before, take(work)) == ["other.PART"]


def test_a_relative_import_is_followed(module):
    other, helpers = module("PART = 0", "job.other"), module("def work():\n    from .other import PART")
    helpers.__package__ = "job"
    before = take(helpers.work)
    other.PART = 1
    assert changed(before, take(helpers.work)) == ["job.other.PART"]


@pytest.mark.parametrize(
    ("source", "counts"),
    [
        ("def work(row): return hash(row)", True),
        ("def work(row): return len(row)", False),
        ("hash = len\ndef work(row): return hash(row)", False),
        ("class work:\n    def __hash__(self): return hash(self.name)", False),
    ],
)
def test_the_hash_seed_counts_where_a_hash_could_reach_the_rows(module, source, counts):
    assert ("the hash seed" in take(module(source).work).parts) == counts


def test_keyword_arguments_count_by_name():
    first, other = (take(functools.partial(max, key=None, default=number)) for number in (0, 1))
    assert changed(first, other) == ["the function.keywords.default"]


def test_attributes_that_are_deep_or_many_count_with_their_names_but_get_no_part():
    def deep(name):
        return functools.reduce(
            lambda inner, _: SimpleNamespace(a=inner), "abc", SimpleNamespace(**{name: 0})
        )

    def wide(name):
        return SimpleNamespace(**{f"{name}{number}": 0 for number in range(500)})

    assert changed(take(deep("x")), take(deep("y"))) == ["the function.a.a.a"]
    assert changed(take(wide("x")), take(wide("y"))) == ["the function"]


def test_each_entry_of_a_dict_costs_twice_what_a_member_of_a_list_does():
    assert take([0] * 60_000).problem is None
    assert "too large" in take(dict.fromkeys(range(60_000))).problem


def test_the_whole_pickle_is_searched_once_and_only_for_a_large_table(module):
    helpers = module("PART = 0\ndef helper(): return PART")
    small, long, large = [[0]], [[0] for _ in range(200)], [[0] * 50_001 for _ in range(100)]
    memos = [memo_of([small, long, large, helpers.helper, dict.fromkeys(map(str, range(10_000)))])]
    found = [take(held, memos=memos) for held in (small, long, large)]
    assert [each.problem for each in found] == [None] * 3
    assert ["helpers.PART" in each.parts for each in found] == [False, True, True]


def test_a_native_subclass_with_hidden_state_is_not_taken_for_plain(module):
    source = "class Plain: pass\nclass Table(dict): pass\nclass Tight(dict): __slots__ = ()"
    helpers = module(source)
    for held in (helpers.Plain(), helpers.Table(), helpers.Tight(), SimpleNamespace()):
        assert take(held).problem is None
    assert "cannot be compared" in take(types.CellType(0)).problem  # It is one pointer larger than `object`.
    for native in (enumerate, reversed, itertools.chain, itertools.cycle):
        for kind in (native, type("Mine", (native,), {})):
            assert "cannot be compared" in take(kind("a")).problem


@pytest.mark.parametrize(
    ("use", "builds"),
    [
        *((use, True) for use in ("{row, 1}", "{x for x in row}", "set(row)", "frozenset(row)")),
        *((use, False) for use in ("row in {'a', 'b'}", "row.set()", "{row: 1}")),
    ],
)
def test_code_that_builds_a_set_is_known(module, use, builds):
    assert take(module(f"def work(row): return {use}").work).builds_sets == builds


@pytest.mark.parametrize(
    ("use", "is_beyond"),
    [
        *((use, True) for use in ("other.PART", "helper", "Kind", "os.getenv('A')", "hash(row)", "sys.argv")),
        *((use, False) for use in ("OWN", "os.sep", "os.PathLike", "pathlib.Path('a')", "PATH")),
    ],
)
def test_it_knows_whether_it_reaches_more_than_stock_hashes(module, use, is_beyond):
    module("PART = 0\ndef helper(): pass\nclass Kind: pass", "other")
    source = "import os, pathlib, sys, other\nfrom other import helper, Kind\nOWN, PATH = 0, pathlib.Path()"
    work = module(f"{source}\ndef work(row): return {use}", "__mp_main__").work
    assert (take(work).beyond_stocks_hash() is not None) == is_beyond

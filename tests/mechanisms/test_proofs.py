"""What is proven pure, what is not, and what the key follows. The same cases run on each Python."""

import copyreg
import decimal
import json
import re
import sys
import tracemalloc
import warnings

import pytest
from proving import prove, work_of

from hfpatch._sharing.proofs import proof

PURE = {
    "text": "{'y': re.sub(r'\\s+', ' ', row['x']).strip().lower().split()}",
    "a pattern": "P = re.compile('a+')\n[m.group(0) for m in P.finditer(row['x'])]",
    "packing": """
        def work(batch):
            ids = {k: list(itertools.chain(*batch[k])) for k in batch.keys()}
            total = len(ids[list(batch.keys())[0]]) // 8 * 8
            out = {k: [t[i : i + 8] for i in range(0, total, 8)] for k, t in ids.items()}
            out["labels"] = out["input_ids"].copy()
            return out
    """,
    "errors": """
        def work(row):
            try:
                found = json.loads(row["x"])
            except (json.JSONDecodeError, KeyError) as error:
                raise ValueError(f"{type(error).__name__} in {row!r}") from error
            finally:
                print("done", file=sys.stderr)
            assert 0 < len(found) < 9, found
            return found
    """,
    "logging": "log = logging.getLogger('job')\nlog.info('%s', row) or logging.warning('a')",
    "sets that are only counted": """
        def words(text): return set(text.split())
        def work(row):
            seen = set()
            seen.add(row["x"])
            both = words(row["a"]) & words(row["b"])
            return len(both), len({w for w in row["a"] if w}), sorted(seen), 1 in both, seen == {1, 2, 3}
    """,
    "classes of values": "isinstance(row, (dict, set)) or isinstance(row, set) or type(row) is list",
    "functions as values": "def low(t): return t.lower()\nSTEPS = [low, str.strip]\n[f(row) for f in STEPS]",
    "a key": "sorted(row, key=lambda each: (len(each), each), reverse=True), max(row, key=len)",
    "containers": "collections.Counter(row).most_common(1), collections.defaultdict(list), copy.deepcopy(row)",
    "enums": """
        class Role(str, enum.Enum):
            USER = "user"
            def shout(self): return self.value.upper()
        Role.USER.value, Role(row["x"]).shout(), row["x"] == Role.USER, re.findall("a", row, re.I)
    """,
    "a dataclass that it makes": """
        @dataclasses.dataclass(frozen=True)
        class Span:
            start: int
            parts: list = dataclasses.field(default_factory=list)
        Span(row["x"]).start, f"{Span(1)}"
    """,
    "a named tuple": "class P(typing.NamedTuple):\n    a: int\n    b: int = 2\nHELD = P(1)\nP(row).a, HELD.b",
    "super": """
        class Base:
            def __init__(self): self.text = open(os.devnull).read()
            def __call__(self, row): return self.text
        class Sub(Base):
            def __call__(self, row): return super().__call__(row) + "!"
        work = Sub()
    """,
    "what it does not read": """
        class Job:
            def __init__(self): self.file, self.width = open(os.devnull), 3
            def save(self): self.file.write(str(time.time()))
            def cut(self, row): return row[: self.width]
        work = Job().cut
    """,
    "a name that is known": "A = argparse.Namespace(n=1)\ngetattr(A, 'n'), getattr(A, 'm', 0), hasattr(row, 'x')",
    "an import": "def work(row):\n    import re\n    from os.path import basename\n    return re.split('a', basename(row))",
    "digests": "hashlib.sha256(row.encode()).hexdigest(), math.ceil(1.5), string.punctuation",
    "a generator": "def parts(t):\n    yield from t.split()\nlist(parts(row))",
    "async": "async def work(row): return row",
    "an inner variable": """
        def work(row):
            count = 0
            def step():
                nonlocal count
                count += 1
            step()
            return count
    """,
    "dates": "datetime.datetime.strptime(row, '%Y').year, row.isoformat()",
    "templates": "T = ['{}', '<{}>']\nlog = logging.getLogger('a')\nlog.info(row.name), T[row].format(1), dict.fromkeys(row)",
    "a path's name": "pathlib.Path(row).stem",
}

IMPURE = {
    "open('lang.txt').read()": "open",
    "pathlib.Path('lang.txt').read_text()": "read_text",
    "P = pathlib.Path('lang.txt')\nP.read_text()": "read_text",
    "os.path.exists(row)": "exists",
    "os.path.expanduser('~')": "expanduser",
    "tempfile.mkdtemp()": "mkdtemp",
    "os.environ['RANK']": "os.environ",
    "os.getenv('RANK')": "os.getenv",
    "os.getpid()": "os.getpid",
    "socket.gethostname()": "gethostname",
    "time.time()": "time.time",
    "from time import time as t\nt()": "t is not",
    "datetime.datetime.now()": "datetime.now",
    "now = datetime.datetime.now\nnow()": "datetime.now",
    "row['when'].timestamp()": "datetime.timestamp",
    "random.random()": "random.random",
    "random.Random().random()": "not on the list",
    "R = random.Random(0)\nR.choice(row)": "R",
    "uuid.uuid4()": "uuid.uuid4",
    "secrets.token_hex()": "token_hex",
    "id(row)": "id is not",
    "hash(row['x'])": "hash",
    "list(map(hash, row))": "hash",
    "row['x'].__hash__()": "__hash__",
    "str(object())": "address",
    "f'{(lambda: 0)}'": "address",
    "class A: pass\nHELD = A()\nf'{HELD}'": "address",
    "class A: pass\nHELD = [A()]\n'%s' % (HELD,)": "address",
    "class A: pass\nHELD = A()\n'{}'.format(HELD)": "address",
    "class Task: 'Translate.'\n'{task.__doc__}'.format(task=Task)": "special attribute",
    "class Task: 'Translate.'\nT = ['{0[0].__module__}']\nT[row].format([Task])": "special attribute",
    "list(set(row))": "order of a set",
    "[x for x in {w for w in row}]": "order of a set",
    "{row['a'], row['b']}.pop()": "order of a set",
    "list(row.keys() & row['x'].keys())": "order of a set",
    "def keys(d): return d.keys()\nlist(keys(row) - row['x'])": "order of a set",
    "S = {'a', 'b'}\nlist(S.union(row))": "order of a set",
    "sorted(set(row), key=len)": "order of a set",
    "max(set(row), key=row.count)": "order of a set",
    "list(map(set, row))": "hands set on",
    "getattr(row, row['x'])": "computes the name",
    "getattr(row, '__dict__')": "__dict__",
    "eval(row)": "eval",
    "globals()['A']": "globals",
    "vars(row)": "vars",
    "(x for x in row).gi_frame.f_globals": "gi_frame",
    "(lambda: 0).__globals__": "__globals__",
    "type(row)(row)": "class of a value",
    "operator.attrgetter('x')(row)": "attrgetter",
    "[time][0].time()": "time is not",
    "F = {'a': time.time}\nF[row]()": "F['a']",
    "def late(row, clock=time.time): return clock()\nlate(row)": "clock",
    "(time.time if row else len)()": "time.time",
    "import codecs\ncodecs.register_error('own', lambda error: ('', error.end))\nrow.encode('ascii', 'own')": "handler",
    "C = itertools.count()\nnext(C)": "C, of the type itertools.count",
    "@functools.lru_cache()\ndef f(x): return x\nf(row)": "f, of the type",
    "logging.getLogger().isEnabledFor(10)": "isEnabledFor",
    "SEEN = []\nSEEN.append(row)": "changes helpers.SEEN",
    "V = {}\ndef work(row):\n    v = V\n    v[row] = 1": "changes helpers.V",
    "N = 0\ndef work(row):\n    global N\n    N += 1": "changes helpers.N",
    "class A: n = 0\ndef work(row): A.n += 1": "changes helpers.A.n",
    "class A:\n    n = 0\n    def f(self): self.n += 1\nALL = [A()]\n[a.f() for a in ALL]": "may change",
    "class A:\n    def __len__(self): return os.getpid()\nHELD = A()\n1 if HELD else 0": "getpid",
    "class A:\n    def __init__(self): self.x = os.getpid()\nA().x": "getpid",
    "class A:\n    x = property(lambda self: os.getpid())\nHELD = A()\nHELD.x": "getpid",
    "class A:\n    def __getattr__(self, name): return os.getpid()\nHELD = A()\nHELD.x": "getpid",
    "class A:\n    now = staticmethod(lambda: time.time())\n    def f(self): return __class__.now()\nwork = A().f": "time.time",
    "class A:\n    def __post_init__(self): self.t = time.time()\nHELD = A()\ncopy.copy(HELD).__post_init__()": "__post_init__",
    "def work(row):\n    class A: pass": "defines a class",
    "def work(row):\n    import not_loaded_yet": "imports not_loaded_yet",
    "def work(row):\n    try:\n        return 1 / row\n    except Exception:\n        return time.time()": "time",
    "def work(row):\n    f = len\n    for _ in row:\n        x = f()\n        f = time.time\n    return x": "time",
}

# Each uses VALUE, and must have another key if that changes.
READ = [
    "VALUE",
    "A = argparse.Namespace(cut=VALUE)\nA.cut",
    "A = argparse.Namespace(cut=VALUE)\nf'{A}'",
    "A = types.SimpleNamespace(cut=VALUE)\n[A][0].cut",
    "D = {'cut': VALUE}\nD['cut']",
    "D = {'cut': VALUE}\nD.get(row)",
    "D = {'cut': VALUE}\ndict(**D)",
    "D = {VALUE: 1}\nrow in D",
    "D = collections.OrderedDict(a=1, b=2)\nD.move_to_end('ab'[VALUE - 1])\nlist(D)",
    "D = {'a': {VALUE}}\nrow in D[row]",
    "S = {VALUE, 'a'}\nrow in S",
    "L = [[(0,)] * 900, [VALUE]]\nL[1]",
    "class A: cut = VALUE\nclass B(A): pass\nHELD = B()\nHELD.cut",
    "class A: cut = VALUE\nHELD = [A()]\n'{0[0].cut}'.format([HELD[0]])",
    "class A:\n    __slots__ = ['cut']\nHELD = A()\nHELD.cut = VALUE\nHELD.cut",
    "class A:\n    cut = VALUE\n    @classmethod\n    def f(cls): return cls.cut\nA.f()",
    "class A: cut = VALUE\nHELD = A()\ntype(HELD).cut",
    "class A: pass\nclass B(*[A][: VALUE - 1]): pass\nHELD = B()\nisinstance(HELD, A)",
    "E = enum.Enum('E', {'A': VALUE})\nE.A.value",
    "def f(row, cut=VALUE): return cut\nf(row)",
    "def f(row, *, cut=VALUE): return cut\nf(*row)",
    "def f(): return f.cut\nf.cut = VALUE\nf()",
    "def make(cut): return lambda row: [cut for _ in row]\nwork = make(VALUE)",
    "work = functools.partial(lambda cut, row: cut, VALUE)",
    "work = functools.partial(lambda row, **more: more, cut=VALUE)",
    "P = re.compile('a', VALUE * 8)\nP.match(row)",
    "work = eval(f'lambda row: {VALUE}', {})",
    "work = eval('lambda row, a, b: a' if VALUE == 1 else 'lambda row, b, a: b', {})",
    "A = []\nB = A if VALUE == 1 else []\nA is B",
    "F = [math.floor, math.ceil][VALUE - 1]\nF(row)",
    "X = [1, 1.0][VALUE - 1]\nX",
    "class A:\n    def f(self): pass\n    f.cut = VALUE\nHELD = A()\nHELD.f.cut",
    "class A:\n    def f(self): pass\n    def g(self): pass\nF = [A().f, A().g][VALUE - 1]\nF.__name__",
    "class A:\n    def f(): pass\nclass B:\n    def f(): pass\nF = [A.f, B.f][VALUE - 1]\nF.__qualname__",
    "log = logging.Logger('a')\nlog.run = VALUE\nlog.run",
    "class A:\n    cut = property(lambda self: [].cut)\n    def __getattr__(self, name): return VALUE\nHELD = A()\nHELD.cut",
    "class A:\n    __slots__ = ['cut']\n    def __getattr__(self, name): return VALUE\nHELD = A()\nHELD.cut",
    "class A: pass\nif VALUE == 1: collections.abc.MutableMapping.register(A)\nHELD = A()\nisinstance(HELD, collections.abc.Mapping)",
    "class A:\n    if VALUE == 1: __iter__ = list\nHELD = A()\nisinstance(HELD, collections.abc.Iterable)",
    "M = [{}] * 2 if VALUE == 1 else [{}, {}]\ncopy.deepcopy(M)",
    "M = dict.fromkeys('ab', []) if VALUE == 1 else {'a': [], 'b': []}\ncopy.deepcopy(M)",
    "class A:\n    cut = VALUE\n    f = staticmethod(lambda row: __class__.cut)\nwork = A.f",
    "class E(str, enum.Enum):\n    A = 'a'\n    if VALUE == 1: __str__ = str.__str__\nstr(E.A)",
    "class E(enum.Enum):\n    A = 1\n    text = getattr(enum, 'property', property)(lambda self: VALUE)\nE(row).text",
    "class Box(typing.Generic[typing.AnyStr]):\n    def __init__(self): self.n = VALUE\nB = Box[str]\nB().n",
    "Q = collections.deque([], VALUE)\nQ.maxlen",
]
# Each holds VALUE where the function cannot see it.
UNREAD = [
    "A = argparse.Namespace(cut=1, rank=VALUE)\nA.cut",
    "A = argparse.Namespace(cut=1, rank=VALUE)\ndef f(row, args): return row[: args.cut]\nf(row or [], args=A)",
    "A = argparse.Namespace(cut=1, rank=VALUE)\ndef work(row):\n    args = A\n    return [args.cut for _ in row]",
    "A = argparse.Namespace(cut=1, rank=VALUE)\nwork = functools.partial(lambda row, args: args.cut, args=A)",
    "A = argparse.Namespace(cut=1, rank=VALUE)\nA.cut if A and A is not None else 0",
    "D = {'cut': 1, 'rank': VALUE}\nD['cut'], D.get('cut', 0)",
    """
    class Job:
        def __init__(self): self.run, self.inner = VALUE, argparse.Namespace(width=3, rank=VALUE)
        @property
        def options(self): return self.inner
        def cut(self, text): return text[: self.options.width]
        def __call__(self, row): return [self.cut(text) for text in row]
    work = Job()
    """,
    "work = eval(compile('\\n' * VALUE + 'lambda row: row', f'script{VALUE}.py', 'eval'), {})",
    "S = set([0, 8][:: 3 - 2 * VALUE])\nrow in S, len(S), sorted(S), S.isdisjoint(row)",
    "D = {'de': set([0, 8][:: 3 - 2 * VALUE])}\nrow in D[row], row in D.get(row, ())",
]


@pytest.mark.parametrize("name", PURE)
def test_this_is_proven(module, name):
    assert prove(work_of(module, PURE[name])).problem is None


@pytest.mark.parametrize("source", IMPURE)
def test_this_is_not_proven_and_the_reason_names_it(module, source):
    function = work_of(module, source)
    assert IMPURE[source] in (prove(function).problem or pytest.fail("it is proven"))
    assert prove(function, goes_on=True).problem is not None


def keys(module, source):
    found = [prove(work_of(module, source, VALUE=value)) for value in (1, 1, 2)]
    assert [each.problem for each in found] == [None] * 3
    return [each.key for each in found]


@pytest.mark.parametrize("source", READ)
def test_what_is_read_is_in_the_key(module, source):
    first, same, other = keys(module, source)
    assert first == same != other


@pytest.mark.parametrize("source", UNREAD)
def test_what_is_not_read_is_not_in_the_key(module, source):
    assert len(set(keys(module, source))) == 1


def test_the_order_of_a_set_counts_if_it_can_be_seen(module):
    first, same, other = keys(module, "S = set([0, 8][:: 3 - 2 * VALUE])\nrow in S, list(S)")
    assert first == same != other


def test_one_function_has_one_key_in_any_module(module):
    source = "CUT = 3\ndef cut(text): return text[:CUT]\ncut(row)"
    assert len({prove(work_of(module, source, name)).key for name in ("prepare", "train")}) == 1


def test_an_imported_module_counts_by_what_is_taken_of_it(module):
    def key(length, other):
        module(f"MAX_LEN, OTHER = {length}, {other}\ndef cut(text): return text[:MAX_LEN]", "tools")
        return prove(work_of(module, "import tools\ntools.cut(row)")).key

    assert key(4, 0) == key(4, 1) != key(8, 0)


def test_keyword_arguments_count_by_what_is_read_of_them(module):
    function = work_of(module, "def work(row, args, unused=None): return args.cut")
    namespace = sys.modules["argparse"].Namespace
    found = [
        prove(function, {"args": namespace(cut=cut, rank=rank)}) for cut, rank in ((1, 0), (1, 1), (2, 0))
    ]
    assert found[0].key == found[1].key != found[2].key and found[0].problem is None


def test_a_member_that_the_job_has_replaced_is_not_taken_for_the_listed_one(module, monkeypatch):
    function = work_of(module, "json.dumps(row)")
    monkeypatch.setattr("json.dumps", work_of(module, "time.time()", "patches"))
    module("", "newly_loaded")
    assert "time.time" in prove(function).problem


@pytest.mark.parametrize(
    ("source", "name", "value"),
    [
        *(
            ("json.dumps(row)", "json.JSONEncoder.default", method)
            for method in (lambda self, value: str(value), str, repr, "{}".format, staticmethod(sys.intern))
        ),
        ("json.dumps(row)", "json.encoder.float", type("Rounded", (float,), {})),
        ("json.dumps(row)", "json._default_encoder.ensure_ascii", False),
        ("json.dumps(row)", "json.JSONEncoder.item_separator", ","),
        ("json.loads(row)", "json._default_decoder", json.JSONDecoder(strict=False)),
        ("re.escape(row)", "re._special_chars_map", {}),
        ("import textwrap\ntextwrap.wrap(row)", "textwrap.TextWrapper.wordsep_re", re.compile("(,)")),
        ("import textwrap\ntextwrap.wrap(row)", "textwrap.TextWrapper._split", lambda self, text: [text]),
        ("import html\nhtml.unescape(row)", "html._html5", {"amp;": "and"}),
    ],
)
def test_a_change_inside_a_listed_library_is_refused_or_gives_another_key(
    module, monkeypatch, source, name, value
):
    before = prove(function := work_of(module, source))
    assert before.problem is None and prove(function).key == before.key
    monkeypatch.setattr(name, value, raising=False)
    after = prove(function)
    assert after.problem is not None or after.key != before.key


def test_the_jobs_code_inside_a_library_is_named(module, monkeypatch):
    monkeypatch.setattr("json.JSONEncoder.default", work_of(module, "time.time()", "patches"))
    problem = prove(work_of(module, "json.dumps(row)")).problem
    assert problem == "json.encoder.JSONEncoder.default has been replaced by code of patches"


def test_what_a_librarys_calls_have_cached_leaves_the_key_as_it_was(module):
    source = """
        import html, textwrap, urllib.parse as urls
        re.sub(row, "", row, flags=re.I | re.X), urls.unquote(urls.quote(row)), urls.urlparse(row), textwrap.fill(row)
    """
    before = prove(function := work_of(module, source))
    function("a new pättern")
    assert before.problem is None and prove(function).key == before.key


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("row.encode('utf-8').decode('latin-1'), str(row, encoding='ascii')", None),
        ("row.encode('of-the-job')", "it may use the codec 'of-the-job', which is not one of Python's"),
        ("bytes(row, 'of-the-job')", "it may use the codec 'of-the-job', which is not one of Python's"),
        ("row['text'].decode(row['codec'])", "it computes the name of a codec"),
    ],
)
def test_only_pythons_own_codecs_are_listed(module, source, problem):
    assert prove(work_of(module, source)).problem == problem


def test_an_object_that_copyreg_copies_is_not_proven(module, monkeypatch):
    function = work_of(module, "class A: n = 1\nHELD = A()\ncopy.copy(HELD).n")
    assert prove(function).problem is None
    monkeypatch.setitem(copyreg.dispatch_table, function.__globals__["A"], lambda it: (type(it), ()))
    assert "copyreg" in prove(function).problem


def test_an_object_with_its_own_pickling_is_proven_only_without_workers(module):
    function = work_of(
        module, "class A:\n    n = 1\n    def __getstate__(self): return {}\nHELD = A()\nHELD.n"
    )
    assert prove(function).problem is None and "pickling" in prove(function, is_copied=True).problem


@pytest.mark.parametrize(
    "use", ["HELD.x", "[HELD][0]", "HELD[row]", "HELD()", "isinstance(row, A)", "f'{HELD}'"]
)
def test_looking_runs_none_of_the_jobs_code(module, use):
    hooks = "__getattribute__ __eq__ __hash__ __len__ __iter__ __repr__ __getitem__ __reduce_ex__ __bool__"
    source = f"""
        RAN = []
        def spy(*arguments):
            RAN.append(1)
            raise AttributeError
        hooks = dict.fromkeys({hooks.split()}, spy)
        A = type("Meta", (type,), hooks)("A", (dict,), hooks)
        HELD = A()
        RAN.clear()
        {use}
    """
    function = work_of(module, source)
    prove(function), prove(function, goes_on=True)
    assert function.__globals__["RAN"] == []


def test_a_proof_stops_at_its_budget_and_samples_nothing(module):
    function = work_of(module, "TABLE = list(range(3_000_000))\nTABLE[row]")
    assert "too much to read" in prove(function).problem
    subject = proof.Subject(function, {}, {})
    before = proof.prove(subject, 20 * proof.BUDGET)
    function.__globals__["TABLE"][1_234_567] = 0
    assert before.problem is None and proof.prove(subject, 20 * proof.BUDGET).key != before.key


@pytest.mark.parametrize("table", ["dict.fromkeys(range(80_000), 'a' * 10_000)", "[[0] * 2048] * 50_000"])
def test_a_proof_makes_no_large_copy_of_what_is_held_many_times(module, table):
    function = work_of(module, f"TABLE = {table}\nTABLE[row]")
    tracemalloc.start()
    prove(function)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 2**20


def test_the_settings_of_the_process_that_change_a_result_are_in_the_key(module, monkeypatch):
    function = work_of(module, "import warnings\nround(row, 2), row.strftime('%s'), warnings.warn('odd')")
    with decimal.localcontext() as context, warnings.catch_warnings():
        edits = (
            lambda: setattr(context, "rounding", decimal.ROUND_HALF_UP),
            lambda: monkeypatch.setenv("TZ", "UTC-9"),
            lambda: warnings.simplefilter("error"),
        )
        found = [prove(function), *(edit() or prove(function) for edit in edits)]
    assert {each.problem for each in found} == {None} and len({each.key for each in found}) == 4


def test_data_that_holds_itself_is_read_once(module):
    assert prove(work_of(module, "L = []\nL += [L, {'a': L}]\nlen(L)")).problem is None


def test_going_on_reads_the_rest_of_the_jobs_own_and_no_librarys_state(module, monkeypatch):
    def key(value):
        monkeypatch.setenv("RANK", str(len(found)))
        return prove(
            work_of(module, "os.environ['RANK'], random.random(), VALUE", VALUE=value), goes_on=True
        ).key

    found = []
    for value in (1, 1, 2):
        found.append(key(value))
    assert found[0] == found[1] != found[2]

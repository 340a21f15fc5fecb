"""For generated functions, and any edit to what they can reach, equal keys give equal rows."""

import os
import random

import pytest
from proving import prove, work_of

SEEDS = int(os.environ.get("PROOF_SEEDS", 150))

# Each N is a number that an edit may change.
WORLD = """
A, B = N, N
TABLE = {"a": N, "b": N, "c": [N, N]}
ITEMS = [N, (N, N)]
STOP = set([0, 8, 16][:: N % 2 * 2 - 1] + [N])
GROUPS = {"a": {N, 8}, "b": {N}}
args = argparse.Namespace(cut=N, rank=N, inner=types.SimpleNamespace(cut=N, rank=N))
@dataclasses.dataclass
class Options:
    cut: int = N
    rank: int = N
class Base:
    cut = N
    rank = N
    def __init__(self): self.own = N
    def step(self, x): return x * self.cut + N
    def __getitem__(self, x): return self.rank + x
    def __repr__(self): return f"Base({self.own})"
    @property
    def both(self): return self.cut + self.own
    @staticmethod
    def fixed(x): return x + B
class Sub(Base):
    rank = N
    def step(self, x): return super().step(x) + self.rank
options, base, sub = Options(N), Base(), Sub()
if N % 2: sub.cut = N
def read_cut(holder, more=N): return holder.cut + more
def read_rank(*holders): return holders[0].rank
def same(value): return value
def close(cut): return lambda x: x + cut
closed, bound = close(N), functools.partial(read_cut, more=N)
"""
HOLDERS = [
    *(
        "args",
        "args.inner",
        "options",
        "base",
        "sub",
        "Sub",
        "Options()",
        "Sub()",
        "h",
        "same({h})",
        "[{h}][0]",
    ),
    *("({h} if {n} % 2 else {h})", "({h} or {h})", "copy.copy({h})", "(lambda: {h})()", "(h := {h})"),
    *("next(o for o in ({h}, {h}))", "dict(k={h})['k']", "same(value={h})", "same(*[{h}])"),
]
NUMBERS = [
    *("row", "A", "B", "N", "x", "{h}.cut", "{h}.rank", "getattr({h}, 'cut')", "getattr({h}, 'own', {n})"),
    *("TABLE['a']", "TABLE['ab'[{n} % 2]]", "TABLE.get('z', {n})", "sum(TABLE['c'])", "len(str(TABLE))"),
    *("ITEMS[1][{n} % 2]", "({n} in STOP)", "next(iter(STOP))", "sorted(STOP)[1]", "len(STOP & {{{n}}})"),
    *("({n} in GROUPS['ab'[{n} % 2]])", "base.step({n})", "sub.step({n})", "sub.both", "sub[{n}]"),
    *(
        "Base.fixed({n})",
        "read_cut({h})",
        "read_cut({h}, {n})",
        "read_rank({h})",
        "bound({h})",
        "closed({n})",
    ),
    *("({n} + {n})", "({n} if {n} < {n} <= {n} else {n})", "sum([{n} for _ in range(2)])", "type(sub).rank"),
    *("sum(map(read_cut, [{h}]))", "sum(f'{{options}}{{args}}'.encode())", "int('{{0.rank}}'.format({h}))"),
    *("(options == Options())", "isinstance({h}, Base)", "max([{h}, {h}], key=read_cut).rank"),
]
STATEMENTS = [
    *("x = {n}", "h = {h}", "x += {n}", "x, h = {n}, {h}", "if {n} % 2: h = {h}"),
    "for _ in range(2):\n        x += h.cut\n        h = {h}",
    "try:\n        x = 6 // ({n} % 2)\n    except ZeroDivisionError:\n        h = {h}\n    finally:\n        x += h.rank",
    "def inner(o={h}): return o.cut + x\n    x = inner() + inner({h})",
]


def fill(chance, template, depth):
    def part(choices):
        return fill(
            chance, chance.choice([each for each in choices if depth or "{" not in each]), max(0, depth - 1)
        )

    pieces = template.replace("{h}", "\0h\0").replace("{n}", "\0n\0").format().split("\0")
    return "".join(
        part(HOLDERS if piece == "h" else NUMBERS) if n % 2 else piece for n, piece in enumerate(pieces)
    )


def program(chance):
    lines = [
        "x, h = 0, options",
        *(fill(chance, chance.choice(STATEMENTS), 2) for _ in range(chance.randint(0, 2))),
    ]
    source = WORLD + "def work(row):\n" + "".join(f"    {line}\n" for line in lines)
    return f"{source}    return {fill(chance, '{n}', 3)}"


def outcome(module, pieces, numbers):
    source = "".join(f"{piece}{number}" for piece, number in zip(pieces, [*numbers, ""]))
    function = work_of(module, source)
    found = prove(function)
    try:
        rows = [function(row) for row in range(4)]
    except NameError as error:  # A generated `:=` may hide the variable.
        rows = type(error)
    return found, rows, source


@pytest.mark.parametrize("first", range(0, SEEDS, 50))
def test_equal_keys_give_equal_rows(module, first):
    proven = kept = changed = 0
    for seed in range(first, first + 50):
        chance = random.Random(seed)
        pieces = program(chance).replace("SimpleN", "\0").replace(".Name", "\1").split("N")
        pieces = [piece.replace("\0", "SimpleN").replace("\1", ".Name") for piece in pieces]
        numbers = [chance.randint(1, 9) for _ in pieces[1:]]
        try:
            found, rows, _ = outcome(module, pieces, numbers)
        except SyntaxError:  # `:=` is not allowed in each place.
            continue
        proven += found.problem is None
        for place in range(len(numbers)) if found.problem is None else ():
            edited = [number + 11 * (index == place) for index, number in enumerate(numbers)]
            again, new_rows, source = outcome(module, pieces, edited)
            assert again.key != found.key or new_rows == rows, f"seed {seed}, number {place}:\n{source}"
            kept, changed = kept + (again.key == found.key), changed + (new_rows != rows)
    assert proven > 30 and kept > 300 and changed > 30

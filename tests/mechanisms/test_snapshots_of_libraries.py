"""Of a trusted library, a snapshot sees what the job gave it and what differs between ranks."""

import collections
import mmap
import random
import string
import sys
from types import MappingProxyType, SimpleNamespace

import pytest
from snapshotting import changed, memo_of, take, take_with_values

from hfpatch._mechanisms.snapshots import libraries

numpy = pytest.importorskip("numpy")


@pytest.mark.parametrize(
    "source",
    [
        "import contextlib\n@contextlib.contextmanager\ndef HELD(): yield VALUE",
        "import functools; HELD = functools.lru_cache(VALUE)",
        "import functools; HELD = functools.lru_cache(VALUE); HELD.__qualname__ = 'as_old_dill_leaves_it'",
        "import numpy; HELD = numpy.array([VALUE])",
        "import numpy; HELD = numpy.arange(9)[VALUE:5:9]",
        "import numpy; HELD = numpy.frombuffer(bytes([VALUE]), 'u1')",
        "import numpy; HELD = numpy.array([{'a': VALUE}])",
    ],
)
def test_what_the_job_gave_to_a_library_counts(module, source):
    first, same, other = take_with_values(module, source, 1, 1, 2)
    assert not changed(first, same) and changed(first, other)


def test_an_array_that_is_mapped_or_large_is_not_read():
    with mmap.mmap(-1, 8) as memory:
        assert "another object's memory" in take(numpy.frombuffer(memory, "u1")[1:]).problem
    assert "too large" in take(numpy.zeros(2**23 + 1, "u1")).problem


def test_the_sets_of_a_library_are_its_own_and_those_of_the_job_are_not(module):
    library = module("def wrap(held):\n    return lambda: held\nclass Thing: pass", "tqdm.made_up")
    thing = library.Thing()
    thing.words, thing.nested = {"a"}, [SimpleNamespace(words={"b"})]
    mine = module("class Mine: pass").Mine()
    thing.given, mine.words = mine, {"mine"}
    found = take([thing, library.wrap({"c"}), numpy.array([{"d"}])])
    assert found.problem is None and sorted(min(held) for held, _ in found.sets) == [*"abcd", "mine"]
    assert [part for part in found.parts if "order" in part] == ["the order of the function"]
    assert not any("order" in part for part in take([library.wrap({"c"}), numpy.array([{"d"}])]).parts)
    del thing.given
    assert not any("order" in part for part in take(thing).parts)


@pytest.mark.parametrize("carry", [MappingProxyType, collections.UserDict, collections.ChainMap])
def test_the_standard_library_only_carries_the_jobs_sets(carry):
    assert any("order" in part for part in take(carry({"labels": {"a"}})).parts)


def test_a_librarys_object_counts_whole_unless_it_is_hashed():
    held = string.Template("a")
    before, hashed = take(held), take(held, memos=[memo := memo_of(held)])
    held.cache = [1]
    assert changed(before, take(held)) == ["the function.cache"]
    assert changed(hashed, take(held, memos=[memo])) == []


def test_a_native_function_is_not_searched_for_its_module():
    assert take([len, dict.fromkeys, sys.intern], budget=150).problem is None
    assert "sys.argv" not in take(lambda held=sys.intern: held.argv).parts


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("import torch.nn; torch.distributed", "can reach torch.distributed"),
        ("from torch.nn import layers; layers.parallel", "can reach torch.nn.parallel"),
        ("import torch; torch.nn.parallel", "can reach torch.nn.parallel"),
        ("import torch; torch.nn.layers, torch.modules", None),
        ("import sys; sys.maxsize", None),
    ],
)
def test_a_library_is_searched_for_the_way_to_other_ranks(module, body, problem):
    torch, nn = module("modules = {}", "torch"), module("layers = 0", "torch.nn")
    torch.nn, torch.distributed, nn.parallel = (
        nn,
        module("", "torch.distributed"),
        module("", "torch.nn.parallel"),
    )
    found = take(module(f"def work(): {body}").work).problem
    assert problem in found if problem else found is None


@pytest.mark.parametrize(
    ("call", "change", "part"),
    [
        ("parse_args", lambda patch: patch.setattr(sys, "argv", ["other"]), "the command line"),
        ("getcwd", lambda patch: patch.chdir("/"), "the working directory"),
        ("getstate", lambda patch: random.random(), "the state of the global generators"),
        ("get_state", lambda patch: numpy.random.rand(), "the state of the global generators"),
        (
            "get_rng_state",
            lambda patch: sys.modules["torch"].STATE.fill(1),
            "the state of the global generators",
        ),
        ("initial_seed", lambda patch: sys.modules["torch"].STATE.fill(1), "the seed of torch"),
        ("other", lambda patch: (patch.chdir("/"), random.random()), None),
    ],
)
def test_the_state_of_the_process_counts_if_the_code_asks_for_it(module, monkeypatch, call, change, part):
    torch = """
        import numpy
        from types import SimpleNamespace
        STATE = numpy.zeros(1, "u1")
        default_generator = SimpleNamespace(get_state=lambda: SimpleNamespace(numpy=STATE.copy))
        def initial_seed(): return int(STATE[0])
    """
    module(torch, "torch")
    work = module(f"def work(row): return row.{call}()").work
    before = take(work)
    change(monkeypatch)
    assert changed(before, take(work)) == ([part] if part else [])


def test_a_torch_that_is_still_being_imported_has_no_generator(module):
    module("", "torch")
    assert sorted(libraries.global_generators()) == ["numpy", "random"]


BACKEND = """
    import decimal
    from types import SimpleNamespace
    class Tokenizer:
        truncation = padding = normalizer = post_processor = decoder = None
        def __init__(self):
            self.words, self.pattern = ["a", "b"], "a"
            self.model = decimal.Context()  # Its options are native fields, as a real model's are.
            self.pre_tokenizer = SimpleNamespace(__getstate__=lambda: self.pattern)
        def get_vocab_size(self, with_added_tokens): return len(self.words)
        def id_to_token(self, number): return self.words[number]
"""
TOKENIZER = """
    import tokenizers
    class PreTrainedTokenizerBase:
        def __init__(self):
            self._tokenizer, self.inner, self.cache, self.limit = tokenizers.Tokenizer(), None, {}, 8
            self.few, self.merges = {"a": 0}, list(map(str, range(200_000)))
            self.numbers = dict.fromkeys(self.merges, 0)
"""


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        ("held.limit = 16", True),
        ("held.few['a'] = 1", True),
        ("held.merges.reverse()", True),
        ("held.numbers['0'] = 1", True),
        ("held._tokenizer.words.reverse()", True),
        ("held._tokenizer.pattern = 'b'", True),
        ("held._tokenizer.model.prec = 3", True),
        ("held._tokenizer = None", True),
        ("held.inner.truncation = 4", True),
        ("held._tokenizer.truncation = 4", False),
        ("held.cache['a'] = 1", False),
    ],
)
def test_a_tokenizer_counts_by_its_settings_and_vocabulary_and_not_by_its_use(module, change, counts):
    """These stand-ins have the names by which the real ones are known. tests/neighbours has those."""
    backends = module(BACKEND, "tokenizers")
    held = module(TOKENIZER, "transformers").PreTrainedTokenizerBase()
    held.inner = backends.Tokenizer()
    before, another = take(held), type(held)()
    another.inner = backends.Tokenizer()
    assert not changed(before, take(another))
    exec(change, {"held": held})
    assert bool(changed(before, take(held))) == counts


@pytest.mark.parametrize(
    ("use", "counts"), [("HELD.backend_tokenizer.encode(row)", True), ("HELD(row)", False)]
)
def test_stored_truncation_counts_if_the_code_goes_around_the_tokenizers_call(module, use, counts):
    module(BACKEND, "tokenizers"), module(TOKENIZER, "transformers")
    source = "from transformers import PreTrainedTokenizerBase as Kind\nHELD, SLOW = Kind(), Kind()"
    helpers = module(f"{source}\ndel SLOW._tokenizer\ndef work(row): return SLOW, {use}")
    before = take(helpers.work)
    helpers.HELD._tokenizer.truncation = 4
    assert changed(before, take(helpers.work)) == ["helpers.HELD"] * counts

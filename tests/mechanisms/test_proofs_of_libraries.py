"""The listed members and objects of numpy, Arrow and the tokenizers, and what lies beside them."""

import datetime
import functools
import os
import sys
from unittest import mock

import pytest
from jobs import needs
from proving import prove, work_of

from hfpatch._sharing.proofs import listed, tokenizers

pytestmark = [needs("datasets"), pytest.mark.brief]

# numpy 2 imports `random` at its first use, and a proof names the first thing that it cannot follow.
NUMPY = "import numpy as np, numpy.random, pyarrow as pa, pyarrow.compute as pc\n"
TOKENIZER = "from hfpatch._commands.scenarios.fingerprints import tokenizer\nT = tokenizer()\n"


@pytest.mark.parametrize(
    "source",
    [
        "np.concatenate([np.array(row, dtype=np.int32), np.zeros(3)]).reshape(-1, 2).tolist()",
        "A = np.arange(9)\nA[row].sum() + np.float32(2)",
        "pa.Table.from_arrays([pc.list_value_length(row.column(0))], ['n']).num_rows",
        "import datasets\nL = datasets.ClassLabel(names=['a', 'b'])\nL.names.index(row)",
    ],
)
def test_this_is_proven(module, source):
    assert prove(work_of(module, NUMPY + source)).problem is None


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("np.random.default_rng().random()", "default_rng"),
        ("np.random.rand()", "random.rand"),
        ("G = np.random.default_rng(0)\nG.random()", "G"),
        ("np.load(row)", ""),
        ("np.loadtxt(row)", ""),
        ("np.array('now', dtype='datetime64[s]')", "clock"),
        ("np.empty(3)", "numpy.empty"),
        ("np.array(row).tofile('out')", "ndarray.tofile"),
        ("np.array(row).ctypes", "ndarray.ctypes"),
        ("A = np.memmap(tempfile.TemporaryFile(), 'uint8', 'w+', shape=(9,))\nA[0]", "A"),
        ("A = np.ma.masked_less(np.arange(3), 1)\nA.filled(0)", "MaskedArray"),
        ("A = np.rec.fromarrays([np.arange(9)])[3:6]\nA[0]", "recarray"),
        ("A = np.array([time.time], object)\nA[0]()", "A"),
        ("pa.array(row).buffers()", "buffers"),
        ("pa.table(row).to_pandas().sample()", "to_pandas"),
        ("pa.memory_map(row)", "memory_map"),
    ],
)
def test_this_is_not_proven(module, source, named):
    assert named in prove(work_of(module, NUMPY + source)).problem


def test_the_objects_of_a_format_are_held_to_the_list_too(module):
    function = work_of(module, NUMPY + "row['x'].dump('out')")
    assert prove(function).problem is None and "ndarray.dump" in prove(function, rows_from=["numpy"]).problem


@pytest.mark.parametrize(
    "held",
    ["np.array([0] * 9999 + [VALUE])", "np.zeros(4, ['int32', 'float32'][VALUE - 1])", "np.int8(VALUE)"],
)
def test_all_of_an_array_is_in_the_key(module, held):
    found = [prove(work_of(module, f"{NUMPY}A = {held}\nA", VALUE=value)) for value in (1, 1, 2)]
    assert found[0].problem is None and found[0].key == found[1].key != found[2].key


def test_the_version_of_what_is_called_is_in_the_key(module, monkeypatch):
    functions = [
        work_of(module, NUMPY + source, name) for name, source in (("a", "np.sum(row)"), ("b", "sum(row)"))
    ]
    before = [prove(function).key for function in functions]
    monkeypatch.setattr("numpy.__version__", "0.0")
    assert [prove(function).key == key for function, key in zip(functions, before)] == [False, True]


def test_a_list_of_a_library_that_holds_itself_is_read_once(module, monkeypatch):
    before = prove(function := work_of(module, "import json\njson.dumps(row)"))
    circle = []
    circle += [circle] * 4
    monkeypatch.setattr("json.encoder.INFINITY", circle)
    assert before.problem is None and prove(function).key != before.key


def test_each_listed_member_that_a_library_has_is_recognized():
    for name, members in listed.MEMBERS.items():
        held = vars(sys.modules[name]) if name in sys.modules else {}
        assert [each for each in members.split() if each in held and not listed.member(held[each])] == [], (
            name
        )


@needs("transformers")
class TestTokenizers:
    def test_one_that_was_used_has_the_key_of_the_unused_one(self, module):
        function = work_of(
            module,
            TOKENIZER + "T(row, truncation=True), T.pad_token_id, T.bos_token, T.vocab_size, T.decode([1])",
        )
        before = prove(function)
        function.__globals__["T"](["a b a b a b", "a"], max_length=2, truncation=True, padding=True)
        function.__globals__["T"]("a b a b a b a b a")
        assert before.problem is None and prove(function).key == before.key

    @pytest.mark.parametrize(
        "edit",
        [
            "T.add_tokens(['c'], special_tokens=True)",
            "T.padding_side = 'left'",
            "T.model_max_length = 5",
            "T.eos_token = 'a'",
            "T.chat_template = '{{ messages }}'",
            "T._tokenizer.normalizer = tokenizers.normalizers.NFC()",
            "T._tokenizer.model = tokenizers.models.WordLevel({'?': 0, 'a': 2, 'b': 1}, '?')",
        ],
    )
    def test_any_edit_gives_another_key(self, module, edit):
        function = work_of(module, f"import tokenizers\n{TOKENIZER}T(row)")
        before = prove(function).key
        exec(edit, function.__globals__)
        assert prove(function).problem is None and prove(function).key != before

    def test_one_that_was_just_trained_counts_with_its_vocabulary(self, module):
        source = """
            import tokenizers, transformers
            trained = tokenizers.ByteLevelBPETokenizer()
            trained.train_from_iterator(["hello world"] * 9, vocab_size=VALUE, show_progress=False)
            T = transformers.PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer)
            T(row)
        """
        small, large = (prove(work_of(module, source, VALUE=size)) for size in (5, 300))
        assert small.problem is large.problem is None and small.key != large.key

    def test_a_flag_of_its_backend_counts_unless_each_call_sets_it(self, module):
        function = work_of(module, TOKENIZER + "T(row)")
        backend = function.__globals__["T"].backend_tokenizer
        before, backend.encode_special_tokens = prove(function).key, True
        after = prove(function).key
        function("a")
        assert (after != before) == backend.encode_special_tokens

    def test_the_truncation_of_a_bare_backend_counts(self, module):
        function = work_of(module, TOKENIZER + "B = T.backend_tokenizer\nB.encode(row).ids")
        before = prove(function)
        function.__globals__["B"].enable_truncation(2)
        assert before.problem is None and prove(function).key != before.key

    @pytest.mark.parametrize(
        ("source", "named"),
        [
            ("T.backend_tokenizer.encode(row)", "backend_tokenizer"),
            ("T._tokenizer.encode(row)", "_tokenizer"),
            ("[T][0]._tokenizer.encode(row)", "_tokenizer"),
            ("T.save_pretrained(row)", "save_pretrained"),
            ("T.add_tokens(row)", "add_tokens"),
            ("def work(row): T.padding_side = 'left'", "changes"),
            ("T.chat_template = '{{ strftime_now(\"%d\") }}'\nT.apply_chat_template(row)", "strftime_now"),
            ("T.apply_chat_template(row, chat_template='{{ [1, 2] | random }}')", "random"),
            ("T.apply_chat_template(row, chat_template='{{ [\"{}\", 2]|random }}')", "random"),
            (
                "class E:\n    def move(self, n: int): pass\nenv = E()\nT.apply_chat_template(row, tools=[env.move])",
                "tool",
            ),
            (
                "class E:\n    def move(self, n: int): pass\n    def f(self): T.apply_chat_template([], tools=[self.move])\n"
                "ALL = [E()]\n[each.f() for each in ALL]",
                "tool",
            ),
            ("def tool(a: int): pass\nT.apply_chat_template(row, tools=[tool])", "tool"),
            ("T.__class__ = type('Own', (type(T),), {})\nT(row)", ""),
            ("T._tokenizer = types.SimpleNamespace()\nT(row)", "is not built on"),
            (
                "import tokenizers\nT._tokenizer = tokenizers.ByteLevelBPETokenizer()\nT(row)",
                "is not built on",
            ),
            ("T._pad = time.time\nT(row)", "holds a"),
            ("import tokenizers\nT._tokenizer.model = tokenizers.models.BPE(dropout=0.5)\nT(row)", "samples"),
        ],
    )
    def test_this_is_not_proven(self, module, source, named):
        assert named in prove(work_of(module, TOKENIZER + source)).problem

    @pytest.mark.parametrize("method", [lambda *_: None, functools.partialmethod(print)])
    def test_a_replaced_method_of_its_class_is_noticed(self, module, monkeypatch, method):
        before = prove(function := work_of(module, TOKENIZER + "T(row)"))
        monkeypatch.setattr(type(function.__globals__["T"]), "_pad", method)
        after = prove(function)
        assert before.problem is None and (after.problem is not None or after.key != before.key)

    def test_a_function_that_was_put_into_its_module_is_noticed(self, module, monkeypatch):
        function = work_of(module, TOKENIZER + "T(row)")
        monkeypatch.setattr("transformers.tokenization_utils_base.to_py_obj", lambda value: value)
        assert "to_py_obj has been replaced" in prove(function).problem

    @pytest.mark.parametrize("call", ["T(row)", "B = T._tokenizer\nB.encode(row).ids"])
    @pytest.mark.parametrize("name", ["Tokenizer.encode", "Tokenizer.encode_batch", "Encoding.ids"])
    def test_a_replaced_method_of_its_backend_is_noticed(self, module, monkeypatch, call, name):
        function = work_of(module, TOKENIZER + call)
        monkeypatch.setattr(f"tokenizers.{name}", lambda *_: None)
        assert "has been replaced" in prove(function).problem

    def test_its_key_is_the_same_in_a_new_process(self, jobs):
        job = """
            import tokenizers, transformers
            from hfpatch._sharing.proofs import proof

            backend = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "<|endoftext|>": 1}, []))
            backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
            tokenizer = transformers.GPT2TokenizerFast(tokenizer_object=backend)
            found = proof.prove(proof.Subject(lambda row: tokenizer(row), {}, {}))
            print(found.problem, found.key)
        """
        first, second = (each.wait().output.split()[-2:] for each in [jobs.start(job), jobs.start(job)])
        assert first == second and first[0] == "None"

    def test_a_mock_in_its_class_is_noticed(self, module):
        function = work_of(module, TOKENIZER + "T(row)")
        with mock.patch.object(type(function.__globals__["T"]), "_pad", return_value=1):
            assert "unittest.mock" in prove(function).problem

    @pytest.mark.parametrize("added", [datetime.datetime.now, datetime.datetime, os.environ, os, os.getpid])
    def test_what_was_added_to_jinja_is_noticed(self, module, monkeypatch, added):
        function = work_of(module, TOKENIZER + "T.apply_chat_template(row)")
        assert prove(function).problem is None
        monkeypatch.setitem(sys.modules["jinja2.defaults"].DEFAULT_NAMESPACE, "now", added)
        assert "now has been added" in prove(function).problem

    @pytest.mark.parametrize("is_special", [False, True])
    def test_a_token_that_may_be_matched_in_a_hidden_form_is_not_proven(self, module, is_special):
        steps = [
            "T._tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()",
            f"T.add_tokens([tokenizers.AddedToken('NEW', normalized=True, special={is_special})])",
            "T._tokenizer.normalizer.lowercase = False",
        ]
        late, early = (
            work_of(module, "\n".join([f"import tokenizers\n{TOKENIZER}", *order, "T(row)"]), name)
            for order, name in ((steps, "a"), ([steps[0], steps[2], steps[1]], "b"))
        )
        assert "hidden form" in prove(late).problem and "hidden form" in prove(early).problem
        assert late("NEW") != early("NEW") or is_special

    @pytest.mark.parametrize("token", ["NEW", "<ent>"])
    def test_a_token_that_may_once_have_been_normalized_is_not_proven(self, module, token):
        steps = ["T._tokenizer.normalizer = tokenizers.normalizers.Lowercase()", f"T.add_tokens([{token!r}])"]
        steps.append(f"T.add_tokens([tokenizers.AddedToken({token!r}, normalized=False)])")
        source = "\n".join([f"import tokenizers\n{TOKENIZER}", *steps, "T(row)"])
        assert "hidden form" in prove(work_of(module, source)).problem

    def test_a_token_that_may_once_have_been_special_is_proven_only_for_encoding(self, module):
        start = (
            f"import tokenizers\n{TOKENIZER}T.add_tokens([tokenizers.AddedToken('x', normalized=False)])\n"
        )
        assert prove(work_of(module, start + "T(row)")).problem is None
        for name in ("decode", "batch_decode", "convert_ids_to_tokens"):
            assert name in prove(work_of(module, f"{start}T.{name}(row)")).problem
        for call in ("T(row, split_special_tokens=True)", "T.split_special_tokens = True\nT(row)"):
            assert "splits special tokens" in prove(work_of(module, start + call)).problem

    def test_a_usual_mark_under_a_normalizer_is_proven_only_for_encoding(self, module):
        source = """
            import tokenizers
            B = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
            B.normalizer = tokenizers.normalizers.Lowercase()
            B.add_special_tokens(["[PAD]"])
            B.METHOD(row)
        """
        assert prove(work_of(module, source.replace("METHOD", "encode"))).problem is None
        for name in ("decode", "id_to_token"):
            assert name in prove(work_of(module, source.replace("METHOD", name))).problem

    def test_a_constant_of_its_module_counts(self, module, monkeypatch):
        before = prove(function := work_of(module, TOKENIZER + "T(row)"))
        monkeypatch.setattr("transformers.tokenization_utils_base.LARGE_INTEGER", 5)
        assert before.problem is None and prove(function).key != before.key

    def test_an_attribute_that_was_added_to_a_bare_tokenizer_counts(self, module):
        sources = (f"{TOKENIZER}B = T._tokenizer\nB.cut = {cut}\nB.cut" for cut in (1, 2))
        first, second = (prove(work_of(module, source)) for source in sources)
        assert first.problem is None and first.key != second.key

    @needs("torch")
    def test_its_tensors_are_held_to_the_list(self, module):
        start = f"import torch\n{TOKENIZER}T(row, return_tensors='pt')['input_ids']"
        assert prove(work_of(module, start + ".squeeze().tolist()")).problem is None
        for use in ("random_()", "is_cuda", "cuda()"):
            assert "Tensor" in prove(work_of(module, f"{start}.{use}")).problem

    def test_what_was_logged_may_only_decide_on_a_log_line(self, module):
        pytest.importorskip("transformers.testing_utils")
        source = f"""{TOKENIZER}from transformers.testing_utils import CaptureLogger
log = logging.getLogger("transformers")
def work(row):
    with CaptureLogger(log) as captured:
        ids = T(row)
    if "longer" in captured.out:
        {{}}
    return ids"""
        assert prove(work_of(module, source.format("log.warning('long')"))).problem is None
        for use in ("ids = None", "log.warning('long'); ids = None", "ids.update('a')"):
            assert "logged" in prove(work_of(module, source.format(use))).problem

    def test_what_calls_have_left_can_be_left_in_another(self, module):
        used, other = (work_of(module, TOKENIZER + "T", name).__globals__["T"] for name in "ab")
        used("a b a b a b"), used(["a", "a b"], max_length=3, truncation=True, padding="max_length")
        tokenizers.restore(other, tokenizers.leftovers(used))
        assert other._tokenizer.to_str() == used._tokenizer.to_str()
        assert other.deprecation_warnings == used.deprecation_warnings != {}

"""A tokenizer counts whole, less what its calls have left in it."""

from __future__ import annotations

import collections
import hashlib
import marshal
import re
from types import FunctionType
from typing import Any

from hfpatch._mechanisms.proofs import bytecode, listed, objects, replaced
from hfpatch._mechanisms.proofs.evidence import Evidence, Unproven

_WRAPPER = "transformers.PreTrainedTokenizerBase"
# The listed attributes of each kind of tokenizer. Those that are plain data of an instance are in the key.
_ATTRIBUTES = {
    _WRAPPER: """add_bos_token add_eos_token added_tokens_decoder added_tokens_encoder
        additional_special_tokens additional_special_tokens_ids all_special_ids all_special_tokens
        apply_chat_template as_target_tokenizer batch_decode batch_encode_plus
        build_inputs_with_special_tokens chat_template convert_ids_to_tokens convert_tokens_to_ids
        convert_tokens_to_string create_token_type_ids_from_sequences decode encode encode_plus
        get_special_tokens_mask is_fast max_len_sentences_pair max_len_single_sentence
        model_input_names num_special_tokens_to_add pad pad_token_type_id padding_side
        prepare_for_model special_tokens_map tokenize truncation_side vocab_size"""
    + "".join(
        f" {name}_token {name}_token_id" for name in ("bos", "cls", "eos", "mask", "pad", "sep", "unk")
    ),
    "tokenizers.Tokenizer": "decode decode_batch encode encode_batch get_vocab_size id_to_token token_to_id",
    "sentencepiece.SentencePieceProcessor": """Decode DecodeIds Encode EncodeAsIds EncodeAsPieces
        IdToPiece PieceToId bos_id decode decode_ids encode encode_as_ids encode_as_pieces eos_id
        get_piece_size id_to_piece pad_id piece_to_id unk_id vocab_size""",
    "tiktoken.Encoding": "decode encode encode_batch encode_ordinary encode_ordinary_batch eot_token n_vocab",
}
LEFT_BY_CALLS = ("_tokenizer", "cache", "deprecation_warnings")  # attributes that the code may not take
# By kind of tokenizer, the attributes that only repeat what is read otherwise, or that calls fill.
_LEFT_OUT = {
    _WRAPPER: ("cache", "deprecation_warnings"),
    "sentencepiece.SentencePieceProcessor": ("this", "_processor"),
    "tiktoken.Encoding": ("_core_bpe", "special_tokens_set"),
}
_PACKAGES = ("transformers", "tokenizers", "sentencepiece", "tiktoken")
_AUTHORS = (*_PACKAGES, "contextlib", "hfpatch", "huggingface_hub")  # of their methods, with the decorators
_SETTINGS = re.compile(r'"truncation":.*?,"added_tokens":')  # near the start of a backend's JSON


def family(kind: type) -> str | None:
    """A subclass from any other package has code that is not covered by the version of this one."""
    own = objects.package(kind)
    names = (f"{own}.{objects.class_name(base)[1]}" for base in objects.lineage(kind) if own in _PACKAGES)
    return next((name for name in names if name in _ATTRIBUTES), None)


def is_wrapper(kind: type) -> bool:
    return family(kind) == _WRAPPER


def digest(tokenizer: object, evidence: Evidence) -> bytes:
    """Raises `Unproven`, with words that follow the tokenizer's name."""
    return hashlib.sha256(marshal.dumps(_state(tokenizer, evidence), 2)).digest()


def _state(value: Any, evidence: Evidence) -> Any:
    if objects.is_plain([value]):
        return value
    kind, layout = type(value), objects.layout(type(value))
    if objects.is_one_of(kind, set, frozenset) and objects.is_plain(list(value)):
        return sorted(map(repr, value))
    if objects.is_one_of(kind, list, tuple, dict, collections.OrderedDict):
        members = layout.members(value)
        is_plain = objects.is_plain(members)
        return kind.__name__, members if is_plain else [_state(each, evidence) for each in members]
    if objects.is_one_of(value, int, str):  # the type of a processor's output
        return value.__name__
    if objects.class_name(kind)[1] == "Trie":  # It is made from the added tokens.
        return sorted(getattr(value, "_tokens", ()))
    if objects.class_name(kind)[1] == "AddedToken":
        return repr(value.__getstate__())
    if (known := listed.reader(kind)) and known[0] in ("re", "regex", "_regex", "pathlib"):
        return _state(list(known[1](value)), evidence)
    if (name := family(kind)) is None and not (objects.package(kind) == "transformers" and layout.complete):
        raise Unproven(f"holds a {'.'.join(objects.class_name(kind))}, which is not on the list")
    evidence.packages.add(objects.package(kind))
    homes = {
        objects.class_name(base)[0] for base in objects.lineage(kind) if objects.package(base) in _PACKAGES
    }
    evidence.modules |= homes - {"transformers.utils.hub"}  # It only adds `push_to_hub`, which is not listed.
    if name is not None:
        evidence.guarded[kind] = _ATTRIBUTES[name]
    if name == "tokenizers.Tokenizer":
        added = _state(vars(value), evidence)  # In old releases, `layout` cannot see this dict.
        return _backend(value), getattr(value, "encode_special_tokens", None), added
    state = layout.attributes(value)
    if state.get("_enable_sampling"):
        raise Unproven("samples its pieces")
    if name == "sentencepiece.SentencePieceProcessor":
        state["model"] = value.serialized_model_proto(), value.EncodeAsIds("its native options show in this")
    if name == _WRAPPER:
        evidence.note_words(repr([state.get("chat_template"), state.get("sp_model_kwargs")]).encode())
        if (backend := _backend_of(value)) is not None:
            evidence.packages.add("tokenizers")
            # Each call sets the truncation and padding anew, and in later releases this flag too.
            flag = "encode_special_tokens"
            is_reset = _sets(kind, flag)
            state["_tokenizer"] = (
                _SETTINGS.sub("", _backend(backend), 1),
                is_reset or getattr(backend, flag, None),
            )
    left_out = _LEFT_OUT.get(name or "", ())
    kept = [(key, _state(state[key], evidence)) for key in sorted(state) if key not in left_out]
    return objects.class_name(kind), _classes(kind) if name == _WRAPPER else None, kept


def _backend_of(wrapper: object) -> Any:
    """None for a slow tokenizer, and for one whose backend is of a kind that is not listed."""
    backend = vars(wrapper).get("_tokenizer")
    if objects.class_name(type(backend))[0].startswith("tokenizers.implementations."):
        backend = vars(backend).get("_tokenizer")  # `ByteLevelBPETokenizer` and its like only pass calls on.
    return backend if family(type(backend)) == "tokenizers.Tokenizer" else None


def _sets(kind: type, attribute: str) -> bool:
    encoders = (objects.inherited(kind, name) for name in ("_encode_plus", "_batch_encode_plus"))
    return any(attribute in each.__code__.co_names for each in encoders if type(each) is FunctionType)


def _backend(backend: Any) -> str:
    model = backend.model
    if getattr(model, "dropout", None) or getattr(model, "alpha", None):
        raise Unproven("samples its pieces")
    return str(backend.to_str())  # It raises if a step is written in Python.


def _classes(kind: type) -> list[object]:
    """The methods and settings of a tokenizer's classes, which jobs are known to replace."""
    found: list[object] = []
    for base in objects.lineage(kind)[:-1]:
        for name, value in objects.class_attributes(base).items():
            if name not in objects.BOOKKEEPING:
                found.append((name, _member(name, value)))
    return found


def _member(name: str, value: Any) -> object:
    """Whatever is not known to be the library's own is refused."""
    value = replaced.unwrapped(value)
    if type(value) is FunctionType and str(value.__globals__.get("__name__")).partition(".")[0] in _AUTHORS:
        return bytecode.digest(value.__code__)
    if issubclass(type(value), type) and objects.package(value) in _PACKAGES:
        return objects.class_name(value)
    if not objects.is_plain([value]):
        raise Unproven(f"has had its method {name} replaced")
    return value


def leftovers(tokenizer: Any) -> dict[str, Any]:
    """What calls have left in a tokenizer of transformers. Stock hashes it into the next fingerprint."""
    left = {"warnings": dict(vars(tokenizer).get("deprecation_warnings", {}))}
    if (backend := _backend_of(tokenizer)) is not None:
        left.update(truncation=backend.truncation, padding=backend.padding)
    return left


def restore(tokenizer: Any, left: dict[str, Any]) -> None:
    """Leave in the tokenizer what another process's calls have left in its equal."""
    vars(tokenizer).get("deprecation_warnings", {}).update(left["warnings"])
    if "truncation" in left:
        backend = _backend_of(tokenizer)
        backend.enable_truncation(**left["truncation"]) if left["truncation"] else backend.no_truncation()
        backend.enable_padding(**left["padding"]) if left["padding"] else backend.no_padding()

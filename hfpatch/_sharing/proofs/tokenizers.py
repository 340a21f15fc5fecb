"""A tokenizer counts whole, less what its calls have left in it.

Only those are listed whose work is done by the `tokenizers` library, which can write out all of its state.
"""

from __future__ import annotations

import hashlib
import json
import marshal
import re
import sys
from types import FunctionType
from typing import Any

from hfpatch._sharing.proofs import objects
from hfpatch._sharing.proofs.evidence import Evidence, Unproven

_BACKEND = "tokenizers.Tokenizer"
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
    _BACKEND: "decode decode_batch encode encode_batch get_vocab_size id_to_token token_to_id",
}
_FROM_IDS = {"batch_decode", "convert_ids_to_tokens", "decode", "decode_batch", "id_to_token"}
LEFT_BY_CALLS = ("_tokenizer", "deprecation_warnings")  # attributes that the code may not take
_FLAG = "encode_special_tokens"
_USUAL_MARK = re.compile(r"\[(CLS|MASK|PAD|SEP|UNK)\]|<(/?s|mask|pad|unk|extra_id_\d+|\|endoftext\|)>")
PLAIN_TOKEN = "an added token that is not special"
_MILD = ("NoneType", "NFC")  # normalizers
_ADDED = '"added_tokens":'
_SETTINGS = re.compile(f'"truncation":.*?,{_ADDED}')  # near the start of a backend's JSON


def family(kind: type) -> str | None:
    """A subclass from any other package has code that is not covered by the version of this one."""
    own = objects.package(kind)
    names = (f"{own}.{objects.class_name(base)[1]}" for base in objects.lineage(kind))
    return next((name for name in names if name in _ATTRIBUTES), None)


def is_wrapper(kind: type) -> bool:
    return family(kind) == _WRAPPER


def is_fast(value: object) -> bool:
    """Whether it is a tokenizer of transformers that `leftovers` and `restore` can handle."""
    return is_wrapper(type(value)) and family(type(vars(value).get("_tokenizer"))) == _BACKEND


def digest(tokenizer: object, evidence: Evidence) -> bytes:
    """Raises `Unproven`, with words that follow the tokenizer's name."""
    kind = type(tokenizer)
    evidence.packages.update([objects.package(kind), "tokenizers"])
    evidence.guarded.setdefault(kind, _ATTRIBUTES[family(kind) or ""])
    attributes = dict(vars(tokenizer))
    if is_wrapper(kind):
        evidence.members[".".join(objects.class_name(kind))] = kind
        evidence.note_words(repr(attributes.get("chat_template")).encode())
        if not is_fast(tokenizer):
            raise Unproven(f"is not built on a {_BACKEND}")
        backend = attributes.pop("_tokenizer")
        attributes.pop("deprecation_warnings", None)
        # Each call sets the truncation and padding anew, and in later releases the flag too.
        text, is_flag_reset = _SETTINGS.sub(_ADDED, _text(backend), 1), _sets(kind, _FLAG)
    else:
        backend, text, is_flag_reset = tokenizer, _text(tokenizer), False
    for name in ("Encoding", "Tokenizer"):
        evidence.members[f"tokenizers.{name}"] = objects.namespace(sys.modules["tokenizers"])[name]
    added, _ = json.JSONDecoder().raw_decode(text, text.index(_ADDED) + len(_ADDED))
    _check_added_tokens(backend, added)
    has_plain_token = not all(token["special"] for token in added)  # It may once have been special.
    if has_plain_token or (added and _normalizer(backend) not in _MILD):  # Decoding shows the earlier forms.
        evidence.guarded[kind] = " ".join(sorted(set(evidence.guarded[kind].split()) - _FROM_IDS))
    if has_plain_token:
        evidence.words.add(PLAIN_TOKEN)
        if attributes.get("split_special_tokens") or (not is_flag_reset and getattr(backend, _FLAG, None)):
            evidence.words.add("split_special")
    flag = is_flag_reset or getattr(backend, _FLAG, None)
    state: Any = (text, flag, _data(sorted(attributes.items())), _data(vars(backend)))
    return hashlib.sha256(marshal.dumps(state, 2)).digest()


def _normalizer(backend: Any) -> str:
    return type(backend.normalizer).__name__


def _check_added_tokens(backend: Any, added: list[dict[str, Any]]) -> None:
    """The library keeps each form in which a token has ever been added, and writes out only the last.

    So a token passes only where no normalizer, past or present, can have a part in matching it. The marks
    that GPT-2 and its kin come with are normalized in name only.
    """
    normalizer = _normalizer(backend)
    is_like_gpt2 = normalizer == "NoneType" and type(backend.pre_tokenizer).__name__ == "ByteLevel"
    for token in added:
        is_usual = bool(_USUAL_MARK.fullmatch(token["content"]))
        if not (is_like_gpt2 and is_usual if token["normalized"] else is_usual or normalizer in _MILD):
            raise Unproven(f"has the added token {token['content']!r}, which it may match in a hidden form")


def _data(value: Any) -> object:
    """What a tokenizer holds in Python must be plain data and tokens."""
    kind = type(value)
    if objects.is_plain([value]):
        return value
    if objects.is_one_of(kind, set, frozenset) and objects.is_plain(list(value)):
        return sorted(map(repr, value))
    if objects.is_one_of(kind, list, tuple, dict):
        return kind.__name__, list(map(_data, value.items() if kind is dict else value))
    if objects.class_name(kind) == ("tokenizers", "AddedToken"):
        return repr(value.__getstate__())
    if objects.package(kind) == "pathlib":
        return str(value)
    raise Unproven(f"holds a {'.'.join(objects.class_name(kind))}, which is not on the list")


def _sets(kind: type, attribute: str) -> bool:
    encoders = (objects.inherited(kind, name) for name in ("_encode_plus", "_batch_encode_plus"))
    return any(attribute in each.__code__.co_names for each in encoders if type(each) is FunctionType)


def _text(backend: Any) -> str:
    model = backend.model
    if getattr(model, "dropout", None) or getattr(model, "alpha", None):
        raise Unproven("samples its pieces")
    return str(backend.to_str())  # It raises if a step is written in Python.


def leftovers(tokenizer: Any) -> dict[str, Any]:
    """What calls have left in a tokenizer of transformers. Stock hashes it into the next fingerprint."""
    backend, warned = vars(tokenizer)["_tokenizer"], vars(tokenizer).get("deprecation_warnings", {})
    settings = {name: getattr(backend, name, None) for name in ("truncation", "padding", _FLAG)}
    return {"warnings": dict(warned), **settings}


def restore(tokenizer: Any, left: dict[str, Any]) -> None:
    """Leave in the tokenizer what another process's calls have left in its equal."""
    backend = vars(tokenizer)["_tokenizer"]
    vars(tokenizer).get("deprecation_warnings", {}).update(left["warnings"])
    if "truncation" not in left:  # No call has set anything.
        return
    if left.get(_FLAG) is not None and _sets(type(tokenizer), _FLAG):
        setattr(backend, _FLAG, left[_FLAG])
    backend.enable_truncation(**left["truncation"]) if left["truncation"] else backend.no_truncation()
    backend.enable_padding(**left["padding"]) if left["padding"] else backend.no_padding()

"""The short lists: whose code is trusted, whose talks to other ranks, and which objects are known."""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import os
import pickle
import random
import sys
from types import GetSetDescriptorType
from typing import Any, Callable, Sequence

from hfpatch._mechanisms.snapshots import objects

# The code of these, and of the standard library, is taken to act alike on every rank. All other code
# counts as the job's own, wherever it is installed.
_TRUSTED = frozenset(
    [
        *("datasets", "dill", "hfpatch", "huggingface_hub", "jinja2", "numpy", "pandas", "PIL", "pyarrow"),
        *("regex", "scipy", "sentencepiece", "tiktoken", "tokenizers", "torch", "torchaudio", "torchvision"),
        *("tqdm", "transformers", "typing_extensions", "_regex"),
    ]
)
_DISTRIBUTED = (
    *("torch.distributed.", "torch._C._distributed_c10d.", "torch.nn.parallel."),
    *("accelerate.", "deepspeed.", "horovod.", "mpi4py.", "multiprocess.", "multiprocessing."),
)
_ACCELERATE_LOGGING = "accelerate.logging"  # Its loggers only ask for the rank to keep the others quiet.
_STANDARD = os.path.dirname(os.__file__) + os.sep
# These go around a tokenizer's call, which would set its truncation and padding anew.
TOKENIZER_BYPASSES = frozenset(["backend_tokenizer", "_tokenizer", "save_pretrained"])
_SAMPLE = 1000  # entries of a vocabulary
_LARGEST_ARRAY = 2**23  # bytes


class Unknown(Exception):
    """Says why an object cannot be compared, in words that follow its name."""


def is_distributed(module: str) -> bool:
    return f"{module}.".startswith(_DISTRIBUTED) and module != _ACCELERATE_LOGGING


@functools.lru_cache(maxsize=None)
def is_trusted(module: str) -> bool:
    package = module.partition(".")[0]
    if package in _TRUSTED or package in sys.builtin_module_names or module == _ACCELERATE_LOGGING:
        return True
    file = objects.namespace(sys.modules[package]).get("__file__") if package in sys.modules else None
    return (
        package != "__main__" and type(file) is str and file.startswith(_STANDARD) and "-packages" not in file
    )


def is_standard(module: str) -> bool:
    return is_trusted(module) and module.partition(".")[0] not in _TRUSTED


def reader(kind: type) -> Callable[[Any], Sequence[object]] | None:
    """The function that gives the plain data that stands for an instance, if the type is known."""
    for base in objects.lineage(kind):
        module, name = objects.class_name(base)
        found = _KNOWN.get(f"{module.partition('.')[0]}.{name}")
        # The job's subclass of any other type could put its own code in the place of what a reader calls.
        if found and (found is _tokenizer or is_trusted(objects.class_name(kind)[0])):
            return found
    return None


def _nothing(value: object) -> Sequence[object]:
    return ()


def _text(value: object) -> Sequence[object]:
    return (str(value),)


def _name(value: Any) -> Sequence[object]:
    return (value.__name__,)


def _pattern(value: Any) -> Sequence[object]:
    lists = getattr(value, "named_lists", {})  # of the `regex` package
    return value.pattern, int(value.flags), {name: sorted(words) for name, words in lists.items()}


def _cached_function(value: Any) -> Sequence[object]:
    if value.cache_info().currsize and not is_trusted(str(value.__module__)):
        raise Unknown("keeps results in a cache that cannot be read")
    return (value.__wrapped__,)


def _array(value: Any) -> Sequence[object]:
    owner = value
    while issubclass(type(owner), sys.modules["numpy"].ndarray):
        owner = owner.base
    if owner is not None and type(owner) is not bytes:
        raise Unknown("is an array on a file or on another object's memory")
    if value.nbytes > _LARGEST_ARRAY:
        raise Unknown("is too large to compare")
    return str(value.dtype), value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()


def _tokenizer(value: object) -> Sequence[object]:
    """Its settings and a sample of its vocabulary. What a call leaves in it does not count."""
    state: dict[str, Any] = objects.layout(type(value)).attributes(value)
    for name, each in list(state.items()):
        if name in ("cache", "deprecation_warnings", "tokens_trie"):
            del state[name]
        elif name == "_tokenizer" and reader(type(each)) is _backend:
            state[name] = _vocabulary_and_steps(each)
        elif type(each) in (dict, list, collections.OrderedDict) and len(each) > _SAMPLE:
            entries = each if type(each) is list else each.items()
            state[name] = len(each), repr(list(itertools.islice(entries, 0, None, len(each) // _SAMPLE)))
    return (state,)


def stored_settings(value: object) -> str | None:
    """The truncation and padding in the backend of a fast tokenizer. None for any other object."""
    if reader(type(value)) is not _tokenizer:
        return None
    backend: Any = objects.layout(type(value)).attributes(value).get("_tokenizer")
    return repr((backend.truncation, backend.padding)) if reader(type(backend)) is _backend else None


def _backend(value: Any) -> Sequence[object]:
    return (*_vocabulary_and_steps(value), value.truncation, value.padding)


def _vocabulary_and_steps(backend: Any) -> Sequence[object]:
    size = backend.get_vocab_size(with_added_tokens=False)
    sample = [backend.id_to_token(number) for number in range(0, size, max(1, size // _SAMPLE))]
    added: dict[int, object] = getattr(backend, "get_added_tokens_decoder", dict)()  # from tokenizers 0.14
    steps = (backend.normalizer, backend.pre_tokenizer, backend.post_processor, backend.decoder)
    states = [None if step is None else step.__getstate__() for step in steps]
    model = backend.model
    options = [
        (name, getattr(model, name))
        for name, field in sorted(objects.class_attributes(type(model)).items())
        if type(field) is GetSetDescriptorType and not name.startswith("_")
    ]
    return size, sample, repr([sorted(added.items()), type(model).__name__, options]), states


# By package and class. A subclass in a trusted library is known too.
_KNOWN: dict[str, Callable[[Any], Sequence[object]]] = {
    **dict.fromkeys(["builtins.getset_descriptor", "builtins.member_descriptor"], _name),
    **dict.fromkeys(["builtins.method_descriptor", "builtins.wrapper_descriptor"], _name),
    **dict.fromkeys(["numpy.ufunc", "numpy._ArrayFunctionDispatcher"], _name),
    **dict.fromkeys(["re.Pattern", "_regex.Pattern", "regex.Pattern"], _pattern),
    **dict.fromkeys(["pathlib.PurePath", "decimal.Decimal", "datetime.timedelta", "numpy.dtype"], _text),
    **dict.fromkeys(["datetime.date", "datetime.time", "datetime.timezone"], _text),
    **dict.fromkeys(
        ["builtins.mappingproxy", "operator.itemgetter", "operator.attrgetter"], gc.get_referents
    ),
    **dict.fromkeys(["pyarrow.DataType", "pyarrow.Schema", "torch.dtype"], _text),
    **dict.fromkeys(["_thread.lock", "_thread.RLock", "_abc._abc_data", "builtins._abc_data"], _nothing),
    **dict.fromkeys(["_collections._tuplegetter", "collections._tuplegetter"], _nothing),
    **dict.fromkeys(["typing._Final", "typing.TypeVar", "types.GenericAlias", "types.UnionType"], _nothing),
    "builtins.NotImplementedType": _nothing,
    "functools._lru_cache_wrapper": _cached_function,
    "logging.Logger": lambda logger: (logger.name,),
    "logging.LoggerAdapter": lambda adapter: (adapter.logger,),
    "numpy.generic": lambda scalar: (str(scalar.dtype), scalar.tobytes()),
    "numpy.ndarray": _array,
    "sentencepiece.SentencePieceProcessor": lambda processor: (processor.serialized_model_proto(),),
    "tiktoken.Encoding": lambda encoding: (encoding.name, encoding.max_token_value, encoding._pat_str),
    "tokenizers.AddedToken": lambda token: (repr(token),),
    "tokenizers.Tokenizer": _backend,
    "transformers.PreTrainedTokenizerBase": _tokenizer,
}


def global_generators() -> dict[str, object]:
    """The state of each, by library."""
    found: dict[str, object] = {"random": random.getstate()}
    if (numpy := sys.modules.get("numpy")) is not None:
        found["numpy"] = pickle.dumps(numpy.random.get_state(legacy=False))
    torch = sys.modules.get("torch")
    if torch is not None and hasattr(torch, "default_generator"):  # Another thread may be importing it.
        on_devices = getattr(sys.modules.get("torch.cuda"), "default_generators", ())
        found["torch"] = [bytes(each.get_state().numpy()) for each in (torch.default_generator, *on_devices)]
    return found


def _seed_of_torch() -> object:
    return sys.modules["torch"].initial_seed() if "torch" in sys.modules else None


# What trusted code reads of its process, with the names by which the job's code asks it to.
PROCESS_STATE: dict[str, tuple[Sequence[str], Callable[[], object]]] = {
    "the command line": (
        ("parse_args", "parse_known_args", "parse_args_into_dataclasses"),
        lambda: list(map(str, sys.argv)),
    ),
    "the working directory": (("getcwd", "cwd", "abspath", "realpath", "absolute", "resolve"), os.getcwd),
    "the seed of torch": (("initial_seed",), _seed_of_torch),
    "the state of the global generators": (
        ("getstate", "get_state", "get_rng_state", "fork_rng"),
        global_generators,
    ),
}

"""The allow-list: the members of libraries, the objects and the attributes that only compute.

No package is trusted whole. Add a member only after reading its source, and only if it opens no file, reads
no clock, address or setting of the process, draws nothing and reflects on nothing.
"""

from __future__ import annotations

import builtins
import functools
import gc
import sys
from importlib import metadata
from types import BuiltinFunctionType, FunctionType
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from hfpatch._sharing.proofs import objects
from hfpatch._sharing.proofs.evidence import Unproven

LOGGING = "debug info warning warn error exception critical log"
_EXCEPTIONS = " ".join(
    name for name, value in vars(builtins).items() if type(value) is type and issubclass(value, BaseException)
)
MEMBERS = {
    "builtins": f"""{_EXCEPTIONS} NotImplemented abs all any ascii bin bool bytearray bytes callable
        chr complex dict divmod enumerate filter float format frozenset getattr hasattr hash hex int
        isinstance issubclass iter len list map max min next object oct ord pow print range repr
        reversed round set slice sorted str sum super tuple type zip""",
    "abc": "ABC",
    "argparse": "Namespace _AttributeHolder",
    "ast": "literal_eval",
    "base64": "b64decode b64encode urlsafe_b64decode urlsafe_b64encode",
    "bisect": "bisect_left bisect_right insort_left insort_right",
    "collections": "Counter OrderedDict defaultdict deque",
    "collections.abc": "Callable Collection Container Iterable Mapping Reversible Sequence Sized",
    "copy": "copy deepcopy",
    "dataclasses": "FrozenInstanceError _HAS_DEFAULT_FACTORY_CLASS",
    "datetime": "date datetime time timedelta timezone",
    "enum": "Enum Flag IntEnum IntFlag ReprEnum StrEnum",
    "functools": "cmp_to_key partial reduce",
    "hashlib": "blake2b blake2s md5 sha1 sha224 sha256 sha384 sha512",
    "heapq": "heapify heappop heappush heappushpop nlargest nsmallest",
    "html": "escape unescape",
    "itertools": """accumulate batched chain combinations compress count cycle dropwhile groupby
        islice pairwise permutations product repeat starmap takewhile zip_longest""",
    "json": "JSONDecodeError dumps loads",
    "logging": f"{LOGGING} getLogger",
    "math": """ceil comb copysign exp fabs factorial floor fsum gcd isclose isfinite isinf isnan
        isqrt log log10 log1p log2 pow prod sqrt tanh trunc""",
    "operator": "add eq ge gt itemgetter le lt mul ne neg not_",
    "pathlib": "Path PosixPath PurePath PurePosixPath",
    "posixpath": "basename dirname join normpath split splitext",
    "re": "RegexFlag compile error escape findall finditer fullmatch match search split sub subn",
    "statistics": "fmean mean median",
    "string": "capwords",
    "textwrap": "dedent fill indent shorten wrap",
    "time": "sleep",
    "types": "SimpleNamespace",
    "typing": "Any Generic cast",
    "unicodedata": "bidirectional category combining decomposition east_asian_width name normalize",
    "urllib.parse": "quote unquote urlparse",
    "warnings": "warn",
    "zlib": "adler32 crc32",
    "numpy": """abs add all any append arange argmax argmin argsort argwhere array array_equal
        array_split asarray bincount bool_ ceil clip concatenate count_nonzero cumsum diff divide
        dtype equal exp expand_dims eye flatnonzero flip float16 float32 float64 floating floor full
        full_like hstack int16 int32 int64 int8 integer isfinite isin isnan log log1p log2
        logical_and logical_not logical_or max maximum mean median min minimum multiply ndarray ndim
        nonzero ones ones_like pad prod ravel repeat reshape roll round searchsorted sort split sqrt
        squeeze stack std subtract sum take tile transpose uint16 uint32 uint64 uint8 unique vstack
        where zeros zeros_like""",
    "pyarrow": """Array ChunkedArray LargeListArray ListArray StructArray Table array bool_
        chunked_array concat_arrays field float32 float64 int16 int32 int64 int8 large_list
        large_string list_ scalar schema string struct table uint16 uint32 uint64 uint8""",
    "pyarrow.compute": """add and_ cast divide equal fill_null filter greater greater_equal if_else
        invert is_in is_null is_valid less less_equal list_flatten list_slice list_value_length
        make_struct match_substring multiply not_equal or_ replace_substring subtract take
        utf8_length utf8_lower utf8_trim_whitespace""",
    "pyarrow.types": "is_floating is_integer is_large_list is_list is_string is_struct",
    "regex": "compile escape findall finditer fullmatch match search split sub subn",
    "transformers.testing_utils": "CaptureLogger",
    "xxhash": "xxh32_hexdigest xxh32_intdigest xxh3_64_intdigest xxh64 xxh64_hexdigest xxh64_intdigest",
}
# All other names of this form lead to globals, frames or state that the code does not name.
SPECIAL_ATTRIBUTES = """__call__ __class__ __contains__ __delattr__ __getitem__ __init__ __iter__ __len__
    __name__ __new__ __post_init__ __qualname__ __setattr__ __setitem__ __version__""".split()

# Rows and listed members give objects of these types, of which only these attributes are listed. Each other
# type that they can give, such as `str` or a match of a pattern, only computes.
_ARRAY = """T all any append argmax argmin argsort astype clip copy count cumsum dtype encode
    endswith fill flatten item items join lower max mean min ndim nonzero prod ravel repeat replace
    reshape round shape size sort split squeeze startswith std strip sum take tobytes tolist
    transpose values"""
_TABLE = """append_column as_py cast chunk chunks column column_names columns combine_chunks drop
    drop_columns drop_null equals field fill_null filter flatten from_arrays from_pydict from_pylist
    index is_null is_valid items keys length null_count num_chunks num_columns num_rows offsets
    remove_column rename_columns schema select set_column shape slice sort sum take to_numpy
    to_pydict to_pylist tolist type value_lengths values"""
_TIME = """combine date day fromisoformat hour isocalendar isoformat isoweekday max microsecond min
    minute month replace second strftime strptime time toordinal tzinfo weekday year"""
_PATH = "as_posix is_absolute joinpath name parent parts stem suffix suffixes with_name with_suffix"
# transformers and LLaMA-Factory add the longer names to every logger.
LOGGER = f"{LOGGING} info_once info_rank0 warning_advice warning_once warning_rank0 warning_rank0_once"
GUARDED = {
    "builtins": [
        ("types", "GeneratorType", "close send"),
        ("types", "CoroutineType", "close send"),
        ("datetime", "datetime", _TIME),
        (
            "datasets.formatting.formatting",
            "LazyDict",
            "clear copy format fromkeys get items keys pop setdefault update values",
        ),
    ],
    "logging": [("logging", "Logger", LOGGER)],
    "numpy": [("numpy", "ndarray", _ARRAY)],
    "pathlib": [("pathlib", "Path", _PATH)],
    "pyarrow": [("pyarrow", name, _TABLE) for name in ("Table", "ChunkedArray", "ListArray", "StructArray")],
    "torch": [
        ("torch", "Tensor", f"{_ARRAY} bool clone eq float int long masked_fill ne numpy unsqueeze view")
    ],
}
INSTANCE_ATTRIBUTES = {
    "LazyDict": ("formatter", "pa_table"),
    "Logger": ("disabled", "extra", "filters", "handlers", "level", "logger", "name", "parent", "propagate"),
}


class Member(NamedTuple):
    module: str
    name: str
    value: object  # It is kept, so that its id stays its own.


def member(value: object) -> Member | None:
    return _members(len(sys.modules)).get(id(value))


@functools.lru_cache(maxsize=1)
def _members(modules_loaded: int) -> dict[int, Member]:
    return {id(each.value): each for each in _resolve()}


def _resolve() -> Iterator[Member]:
    for module in sorted(MEMBERS.keys() & sys.modules.keys()):
        namespace = objects.namespace(sys.modules[module])
        package = module.partition(".")[0]
        for name in MEMBERS[module].split():
            if name in namespace and _is_original(namespace[name], package):
                yield Member(module, name, namespace[name])


def _is_original(value: Any, package: str) -> bool:
    """A job may have put something of its own there, such as a `partial` in the place of `json.dumps`."""
    kind = type(value)
    if kind is FunctionType:
        home = str(value.__globals__.get("__name__"))
    elif kind is BuiltinFunctionType or objects.class_name(kind)[1] == "cython_function_or_method":
        home = value.__module__ or package
    else:
        home = objects.class_name(value if issubclass(kind, type) else kind)[0]
    home = home.partition(".")[0].lstrip("_")
    return home == package or (package, home) in _ELSEWHERE


_ELSEWHERE = {("hashlib", "blake2"), ("posixpath", "posix"), ("re", "sre_constants")}


def version(package: str) -> str | None:
    """A package's version, or None if it is not loaded.

    A call that has to load the package changes the key, so its result is not filed.
    """
    if package in _LOADED_LATE:
        return _installed(package)
    return str(sys.modules[package].__version__) if package in sys.modules else None


_LOADED_LATE = ("jinja2", "xxhash")  # or without a `__version__`


@functools.lru_cache(maxsize=None)
def _installed(distribution: str) -> str:
    return metadata.version(distribution)


def _text(value: object) -> Sequence[object]:
    return (repr(value),)


def _annotation(value: object) -> Sequence[object]:
    """`Box[str]` can be called, as `Box` can."""
    origin = getattr(value, "__origin__", None)
    return repr(value), origin if isinstance(origin, type) and not member(origin) else None


def _array(value: Any) -> Sequence[object]:
    """A subclass has more state, such as a mask. Memory that is not an array's own may be a file's."""
    owner = value
    array = sys.modules["numpy"].ndarray
    while type(owner) is array:
        owner = owner.base
    if owner is not None and type(owner) is not bytes:
        raise Unproven(f"is an array in a {objects.class_name(type(owner))[1]}, which is not on the list")
    return repr(value.dtype), value.shape, value.tolist() if value.dtype.hasobject else value


def _added_to_logger(logger: object) -> Sequence[object]:
    """The attributes that others have added to a logger.

    Its own only decide what is logged, and the code may not read them.
    """
    own = (*INSTANCE_ATTRIBUTES["Logger"], "_cache", "manager", "merge_extra")
    return [each for each in vars(logger).items() if each[0] not in own]


# By package and class: the function that gives the values that stand for an object.
READERS: dict[str, Callable[[Any], Sequence[object]]] = {
    **dict.fromkeys(["datetime.date", "datetime.timedelta", "datetime.timezone", "numpy.dtype"], _text),
    **dict.fromkeys(["typing._Final", "typing.Union", "types.GenericAlias", "types.UnionType"], _annotation),
    **dict.fromkeys(["builtins.mappingproxy", "operator.itemgetter"], gc.get_referents),
    **dict.fromkeys(["collections._tuplegetter", "_collections._tuplegetter"], lambda it: it.__reduce__()[1]),
    **dict.fromkeys(["logging.Logger", "logging.LoggerAdapter"], _added_to_logger),
    **dict.fromkeys(["regex.Pattern", "_regex.Pattern"], lambda it: (it.pattern, it.flags, it.named_lists)),
    "re.Pattern": lambda pattern: (pattern.pattern, pattern.flags),
    "datetime.datetime": lambda moment: (moment.replace(tzinfo=None).isoformat(), moment.tzinfo),
    "numpy.generic": lambda scalar: (repr(scalar.dtype), scalar.tobytes()),
    "numpy.ndarray": _array,
    "pathlib.PurePath": lambda path: (str(path),),
    "pyarrow.DataType": lambda kind: (str(kind),),
    "pyarrow.Schema": lambda schema: (schema.serialize().to_pybytes(),),
}


def reader(kind: type) -> tuple[str, Callable[[Any], Sequence[object]]] | None:
    """The package of a listed type of object, and its reader. A subclass must come from the same package."""
    own = objects.package(kind)
    for base in objects.lineage(kind):
        package = objects.package(base)
        found = READERS.get(f"{package}.{objects.class_name(base)[1]}")
        if found and (
            package == own or objects.class_name(kind) == ("accelerate.logging", "MultiProcessAdapter")
        ):
            return package, found
    return None

"""Values that change in a cast, and sound casts that fail."""

import datetime

from corrections import case
from hfpatch._engine import gates

PAIRS = [[1, 2], [3, 4], [5, 6]]


def lists(inner="int64", length=-1):
    import datasets

    return datasets.Sequence(datasets.Value(inner), length=length)


def column(values, kind=None):
    import datasets
    import pyarrow

    return datasets.Dataset(pyarrow.table({"a": pyarrow.array(values, kind)}))


def pairs(values):
    import pyarrow

    return column(values, pyarrow.list_(pyarrow.int64(), 2))


def cast(data, feature, **options):
    import datasets

    return data.cast(datasets.Features({"a": feature}), **options)[:]["a"]


def loses_null_lists():
    return gates.loaded("datasets") < (2, 7) or gates.loaded("pyarrow") < (10,)


@case("null-lists-untouched", gives=[[None, [0]]])
def null_lists_through_a_map():
    return column([[None, [0]]]).map(lambda row: {"a": row["a"]})[:]["a"]


@case("null-lists-cast", gives=[None, [1], []], shows=loses_null_lists)
def null_lists_to_another_type():
    return cast(column([None, [1], []]), lists("int32"))


@case("null-lists-cast", gives=[[1], None], shows=loses_null_lists)
def null_token_lists():
    import datasets

    return datasets.Dataset.from_dict({"input_ids": [[1], None]})[:]["input_ids"]


@case("null-lists-sliced", gives=[[1], [2], None, [3]], since=(2, 7))
def null_lists_in_a_later_batch():
    data = column([[1], [2], None, [3]])
    if gates.loaded("datasets") >= (2, 17):  # One batch would show the next fault.
        data = data.select([3, 2, 1, 0]).select([3, 2, 1, 0])
    return cast(data, lists("int32"), batch_size=2)


def writes_slices_wrongly():
    return gates.loaded("pyarrow") < (21,)


@case("sliced-lists-corrupt", gives=[[1], [], None, [2, 3, 4]], since=(2, 17), shows=writes_slices_wrongly)
def null_lists_in_a_batch_that_is_a_slice():
    return cast(column([[1], [], None, [2, 3, 4]]), lists("int32"), batch_size=2)


@case("sliced-lists-corrupt", gives=[None, [1, 0]], since=(2, 17), shows=writes_slices_wrongly)
def null_lists_of_labels_in_a_saved_slice():
    import datasets

    features = datasets.Features({"a": datasets.Sequence(datasets.ClassLabel(names=["x", "y"]))})
    datasets.Dataset.from_dict({"a": [[0], None, [1, 0]]}, features).select(range(1, 3)).save_to_disk("saved")
    return datasets.load_from_disk("saved")[:]["a"]


@case("fixed-to-any-length", gives=PAIRS)
def pairs_to_lists():
    return cast(pairs(PAIRS), lists())


@case("fixed-size-nulls", gives=[[1, 2], None])
def null_pairs_to_another_type():
    return cast(pairs([[1, 2], None]), lists("int32", 2))


@case("fixed-size-nulls", gives=[[1, 2], None])
def null_lists_to_pairs():
    return cast(column([[1, 2], None]), lists("int32", 2))


@case("fixed-size-sliced", gives=PAIRS)
def pairs_in_batches():
    return cast(pairs(PAIRS), lists("int32", 2), batch_size=1)


@case("fixed-size-uneven", gives=[[1], [2, 3, 4]])
def uneven_lists_from_a_map_of_pairs():
    return pairs(PAIRS[:2]).map(lambda rows: {"a": [[1], [2, 3, 4]]}, batched=True)[:]["a"]


@case("fixed-size-other-rows", gives=PAIRS[:2])
def selected_lists_to_pairs():
    return cast(column([[9], *PAIRS]).filter(lambda row: row["a"] in PAIRS[:2]), lists("int64", 2))


@case("fixed-size-other-rows", gives=[None, *PAIRS])
def lists_after_a_null_to_pairs():
    return cast(column([None, *PAIRS]), lists("int64", 2), batch_size=1)


@case("fixed-size-array-cast", gives=PAIRS, since=(2, 17))
def array_cast_to_pairs():
    import pyarrow
    from datasets.table import array_cast

    return array_cast(pyarrow.array(PAIRS), pyarrow.list_(pyarrow.int64(), 2)).to_pylist()


@case("large-list-nulls", gives=[[1], None], since=(2, 21))
def null_large_lists():
    import datasets
    import pyarrow

    return cast(
        column([[1], None], pyarrow.large_list(pyarrow.int64())), datasets.LargeList(datasets.Value("int32"))
    )


@case("array-cast", gives=[PAIRS])
def lists_to_an_array_of_another_type():
    import datasets

    data = column([PAIRS]).cast(datasets.Features(a=datasets.Array2D((3, 2), "int32")))
    return data.data["a"].chunk(0).storage.to_pylist()  # Stock's own way fails with a newer pyarrow.


@case("struct-lacks-field", gives=[{"x": 1, "y": None}])
def a_struct_that_lacks_a_field():
    import datasets

    return cast(column([{"x": 1}]), {"x": datasets.Value("int64"), "y": datasets.Value("string")})


@case("null-struct-contents", gives=[None, {"x": 1}])
def a_null_struct_of_strings_to_numbers():
    import datasets
    import pyarrow

    texts = pyarrow.StructArray.from_arrays(
        [pyarrow.array(["", "1"])], ["x"], mask=pyarrow.array([True, False])
    )
    return cast(datasets.Dataset(pyarrow.table({"a": texts})), {"x": datasets.Value("int64")})


@case("empty-struct", gives=[{"x": 1, "y": {}}], shows=lambda: gates.loaded("pyarrow") < (13,))
def a_struct_with_no_field():
    import datasets

    return cast(column([{"x": 1, "y": {}}]), {"x": datasets.Value("int32"), "y": {}})


@case("map-values-as-text", gives=[False])
def booleans_in_place_of_strings():
    return column(["no"]).map(lambda row: {"a": False})[:]["a"]


@case("map-values-as-text", gives="date")
def dates_in_place_of_strings():
    return type(column([["x"]]).map(lambda row: {"a": [datetime.date(2020, 1, 2)]})[0]["a"][0]).__name__


@case("map-former-type", gives=["007"])
def strings_in_place_of_integers():
    return column([7]).map(lambda row: {"a": "007"})[:]["a"]


@case("labels-from-strings", gives=[0, 1])
def strings_to_labels():
    import datasets

    return cast(column(["1", "2"]), datasets.ClassLabel(names=["1", "2"]))


@case("labels-from-large-strings", gives=[0, 1], since=(2, 3))
def large_strings_to_labels():
    import datasets

    return cast(column(["cat", "dog"], "large_string"), datasets.ClassLabel(names=["cat", "dog"]))


@case("labels-all-null", gives=[None], since=(2, 3))
def nulls_to_labels():
    import datasets

    return cast(column([None], "int32"), datasets.ClassLabel(names=["cat"]))


@case("labels-negative", gives=[-100], since=(2, 3))
def an_ignored_label():
    import datasets

    return cast(column([-100], "int32"), datasets.ClassLabel(names=["cat"]))

"""The modules that are mutated, each with the tests that have to notice."""

_PROOFS = ["tests/mechanisms/test_proofs.py", "tests/mechanisms/test_proofs_of_libraries.py"]
_CLEAN = ["tests/package/test_clean.py"]
_ROOMS = ["tests/mechanisms/test_pieces_and_rooms.py"]
_DECISIONS = "tests/patches/test_sharing_decisions.py::"
_NAMES = [_DECISIONS + "test_the_work_has_another_name_whenever_its_rows_could_differ"]
_CACHE_NAMES = "tests/patches/test_cache_names.py::"

TESTS = {
    # Sharing
    **{
        f"_sharing/proofs/{name}.py": _PROOFS
        for name in (
            "bytecode",
            "calls",
            "flow",
            "libraries",
            "listed",
            "objects",
            "proof",
            "reach",
            "tokenizers",
        )
    },
    "_sharing/leases/waiting_room.py": _ROOMS,
    "_caches/sharing.py": [_DECISIONS + "test_each_turn_of_a_holder_and_a_waiter"],
    # Deleting
    "_commands/caches/clean.py": _CLEAN,
    "_commands/caches/survey.py": _CLEAN,
    "_sharing/leases/pieces.py": _ROOMS,
    # Naming caches
    "_caches/work.py": _NAMES,
    "_caches/tables.py": _NAMES,
    "_fixes/hub/duplicate_files.py": [
        _CACHE_NAMES + "test_only_a_load_that_drops_a_duplicate_gets_another_cache"
    ],
    "_caches/readonly_data.py": [
        _CACHE_NAMES + "test_a_cache_goes_elsewhere_only_if_it_must_be_written_where_it_cannot"
    ],
    # Retrying
    "_fixes/hub/hub_retry.py": [
        "tests/patches/test_hub_retry.py::test_only_passing_refusals_of_reads_of_the_hub_are_retried_and_not_for_ever"
    ],
}

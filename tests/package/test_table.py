"""The rows of the table, checked against the source. Most of them apply only on other releases."""

import ast
import functools

from jobs import ROOT

from hfpatch._engine import gates
from hfpatch._engine.rows import UPKEEP, Kind
from hfpatch._table import PATCHES, TABLE


@functools.lru_cache(maxsize=None)
def defined_in(file):
    body = ast.parse((ROOT / "hfpatch" / f"{file.replace('.', '/')}.py").read_text()).body
    targets = (target for node in body if isinstance(node, ast.Assign) for target in node.targets)
    names = {each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)}
    return names | {node.name for node in body if isinstance(node, (ast.FunctionDef, ast.ClassDef))}


def test_every_step_names_something_that_its_file_defines():
    for fix in TABLE.fixes:
        assert defined_in(fix.file), fix.file
        for step in (*fix.steps, *fix.looks):
            file, name = fix.name_of(step).split(":")
            assert name in defined_in(file) and not name.startswith("_"), fix.name_of(step)


def test_every_patch_has_rows_and_every_row_a_patch():
    assert {fix.patch for fix in TABLE.fixes} == {*PATCHES, UPKEEP, TABLE.observer.name}


def test_every_correction_can_be_foreseen():
    assert [fix.file for fix in TABLE.fixes if fix.kind is Kind.CORRECTION and not fix.looks] == []


def test_a_fix_that_states_its_releases_covers_those_of_its_faults():
    for fix in (fix for fix in TABLE.fixes if fix.releases):
        for fault in fix.faults:
            first, end = fault.releases
            assert gates.is_among(first, fix.releases), fault.name
            assert fix.releases[1] is None or gates.release(end) <= gates.release(fix.releases[1]), fault.name

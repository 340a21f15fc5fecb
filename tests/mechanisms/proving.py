"""What the tests of proofs have in common."""

import textwrap

from hfpatch._sharing.proofs import proof

IMPORTS = """
import argparse, collections, copy, dataclasses, datetime, enum, functools, hashlib, itertools, json, logging
import math, operator, os, pathlib, random, re, secrets, socket, string
import sys, tempfile, time, types, typing, uuid
"""


def prove(function, keywords=None, goes_on=False, **options):
    return proof.prove(proof.Subject(function, keywords or {}, {}, **options), goes_on=goes_on)


def work_of(module, source, name="helpers", **values):
    """`source` defines `work`, or its last line is what `work(row)` returns. It may use the `values`."""
    lines = textwrap.dedent(source).strip().splitlines()
    if not any(line.startswith(("def work", "async def work", "work =")) for line in lines):
        lines[-1] = f"def work(row): return {lines[-1]}"
    given = [f"{key} = {value}" for key, value in values.items()]
    return module("\n".join([IMPORTS, *given, *lines]), name).work

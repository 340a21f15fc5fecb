"""Before 5.0.1 the CSV loader drops `on_bad_lines` and `encoding_errors` if pandas' minor version is below 3.

It means to do so for pandas before 1.3, but looks at the two numbers apart. A value that pandas would refuse
is still dropped, since a clean file loads with it on stock.
See https://github.com/huggingface/datasets/pull/8358
"""

from __future__ import annotations

import codecs
from typing import TYPE_CHECKING

from datasets.packaged_modules.csv import csv

from hfpatch._faults import suppress

if TYPE_CHECKING:
    from hfpatch._stock import CsvConfig

_NAME = "pd_read_csv_kwargs" if hasattr(csv.CsvConfig, "pd_read_csv_kwargs") else "read_csv_kwargs"
_stocks = getattr(csv.CsvConfig, _NAME).fget


def _options(config: CsvConfig) -> dict[str, object]:
    options: dict[str, object] = _stocks(config)
    rule = config.on_bad_lines
    if rule in ("skip", "warn") or (callable(rule) and config.engine == "python"):
        options["on_bad_lines"] = rule
    with suppress(LookupError, TypeError):
        codecs.lookup_error(config.encoding_errors)
        options["encoding_errors"] = config.encoding_errors
    return options


OPTIONS = property(_options)

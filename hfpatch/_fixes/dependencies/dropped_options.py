"""The CSV loader leaves out an option that pandas has dropped, unless the user has set it.

Stock passes every option of `read_csv` that it knows, such as `mangle_dupe_cols` and `verbose`.
"""

import inspect

import pandas
from datasets.packaged_modules.csv import csv

_config = csv.CsvConfig()
_passed = _config.pd_read_csv_kwargs if hasattr(_config, "pd_read_csv_kwargs") else _config.read_csv_kwargs
_dropped = _passed.keys() - inspect.signature(pandas.read_csv).parameters.keys()

# Stock leaves out each option in this list that has its default value.
LEFT_OUT = [*csv._PANDAS_READ_CSV_DEPRECATED_PARAMETERS, *sorted(_dropped)]

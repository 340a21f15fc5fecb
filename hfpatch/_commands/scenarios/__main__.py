"""Runs one function of a scenario: ``MODULE FUNCTION FOLDER RESULT_FILE``."""

import importlib
import json
import signal
import sys
import traceback
from pathlib import Path

from hfpatch._commands.scenarios import harness

if __name__ == "__main__":
    module, function, folder, result_file = sys.argv[1:]
    if hasattr(signal, "alarm"):  # in case whoever started us is killed
        signal.alarm(2 * harness.LIMIT_SECONDS)
    try:
        result = getattr(importlib.import_module(module), function)(Path(folder))
    except Exception as error:
        traceback.print_exc()
        result = (False, type(error).__name__)
    Path(result_file).write_text(json.dumps(result))

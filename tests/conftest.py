import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("jobs")

for name in [name for name in os.environ if name.startswith("HFPATCH_")]:
    del os.environ[name]


@pytest.fixture
def jobs():
    from jobs import Jobs

    # Not pytest's tmp_path: stock needs a TMPDIR short enough for a socket's address.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as homes:
        started = Jobs(Path(folder).resolve(), Path(homes).resolve())
        try:
            yield started
        finally:
            started.close()

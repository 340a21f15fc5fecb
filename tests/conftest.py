import compileall
import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("jobs")

for name in [name for name in os.environ if name.startswith("HFPATCH_")]:
    del os.environ[name]


def pytest_configure():
    # Under PYTHONDONTWRITEBYTECODE, every job of every test would compile an editable install again.
    compileall.compile_dir(Path(__file__).parent.parent / "hfpatch", quiet=2)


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

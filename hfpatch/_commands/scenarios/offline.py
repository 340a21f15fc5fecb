"""Faults of loads on nodes that have no network."""

from __future__ import annotations

import os
import socket
import threading
from pathlib import Path

from hfpatch._commands.scenarios.harness import Result, Scenario, expect


def local_file(folder: Path) -> Result:
    """Every request goes to a proxy that counts it, and hangs up."""

    def hang_up() -> None:
        while True:
            connection = proxy.accept()[0]
            requests.append(connection)
            connection.close()

    requests: list[object] = []
    proxy = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=hang_up, daemon=True).start()
    os.environ.update(HF_HUB_OFFLINE="0", HF_DATASETS_OFFLINE="0")
    address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    os.environ.update(dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), address))
    import datasets

    (folder / "rows.jsonl").write_text('{"x": 1}\n')
    rows = list(datasets.load_dataset("json", data_files=str(folder / "rows.jsonl"), split="train"))
    return (False, "asks the network") if requests else expect(rows, [{"x": 1}])


SCENARIOS = (Scenario("local-loads", "a local JSON file", local_file),)

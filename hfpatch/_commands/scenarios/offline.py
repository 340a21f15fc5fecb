"""Faults of loads on nodes that have no network."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

from hfpatch._commands.scenarios import harness, hub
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


def _load_both(folder: Path) -> object:
    """In a process of its own, since `datasets` reads the variables as it is imported."""
    url, variable = (folder / "hub").read_text().split()
    datasets = hub.reach(url, variable.strip("-"))
    loads = [datasets.load_dataset(hub.ID, revision=revision, split="train") for revision in ("v1", None)]
    return [[list(data), data._fingerprint] for data in loads]


def two_revisions(folder: Path) -> Result:
    repository, answers = hub.Repository(), []
    repository.push({"train.jsonl": b'{"x": 0}\n'}, "v1")
    with hub.listening(repository) as url:
        for variable in ("-", "HF_DATASETS_OFFLINE"):
            (folder / "hub").write_text(f"{url} {variable}")
            subprocess.run(
                [sys.executable, *harness.command(_load_both, folder, folder / "answer")], check=True
            )
            answers.append(json.loads((folder / "answer").read_text()))
    if failures := [answer[1] for answer in answers if answer[0] is False]:
        return False, failures[0]
    return (True, "ok") if answers[0] == answers[1] else (False, "another revision's rows")


SCENARIOS = (
    Scenario("offline-cache", "two revisions, offline", two_revisions),
    Scenario("local-loads", "a local JSON file", local_file),
)

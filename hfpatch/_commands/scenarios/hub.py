"""A Hub on loopback with one dataset, `someone/numbers`. It answers as `huggingface_hub` expects."""

from __future__ import annotations

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Callable, Dict, Iterator, Optional, Tuple
from urllib.parse import parse_qs, unquote, urlsplit

ID, ROWS = "someone/numbers", [{"x": 1}, {"x": 2}]
_COMMIT = "1" * 40
_HEAD = {"id": _COMMIT, "title": "Add", "message": "", "authors": [], "date": "2024-01-01T00:00:00.000Z"}
_FILES = {"README.md": b"Numbers.\n", "train.jsonl": "".join(f"{json.dumps(row)}\n" for row in ROWS).encode()}
_ENTRIES = {
    name: {
        "type": "file",
        "path": name,
        "size": len(data),
        "oid": hashlib.sha1(data).hexdigest(),
        "lastCommit": _HEAD,
    }
    for name, data in _FILES.items()
}

Refusal = Optional[Tuple[int, Dict[str, str]]]  # a status and headers, in place of the answer


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    refuse: Callable[[str], Refusal]


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        path = unquote(urlsplit(self.path).path)
        if re.match(r"(/api)?/datasets/", path) and (refusal := self.server.refuse(path)):
            return self._answer(refusal[0], {"error": "refused"}, refusal[1])
        if short := re.match(r"(/api)?/datasets/(numbers|former_name)\b", path):
            return self._answer(307, b"", {"Location": self.path.replace(short[2], ID, 1)})
        if file := re.fullmatch(f"/datasets/{ID}/resolve/[^/]+/(.*)", path):
            return self._file(file[1])
        api = re.fullmatch(f"/api/datasets/{ID}(?:/(revision|commits|tree|paths-info)/[^/]+/?(.*))?", path)
        if api is None:
            return self._answer(404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"})
        if api[1] == "paths-info":
            return self._answer(200, [_ENTRIES[p] for p in parse_qs(form).get("paths", ()) if p in _ENTRIES])
        if api[1] == "commits":
            return self._answer(200, [_HEAD])
        if api[1] == "tree":
            return self._file("") if api[2] else self._answer(200, list(_ENTRIES.values()))
        about = {"id": ID, "sha": _COMMIT, "private": False, "downloads": 0, "likes": 0, "tags": []}
        self._answer(200, {**about, "siblings": [{"rfilename": name} for name in _FILES]})

    do_HEAD = do_POST = do_GET

    def _file(self, name: str) -> None:
        headers = {"X-Repo-Commit": _COMMIT}
        if name not in _FILES:
            return self._answer(
                404, {"error": "Entry not found"}, {**headers, "X-Error-Code": "EntryNotFound"}
            )
        data, span = _FILES[name], re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        headers.update({"ETag": f'"{_ENTRIES[name]["oid"]}"', "Accept-Ranges": "bytes"})
        if span:
            data = data[int(span[1]) : int(span[2] or len(data)) + 1]
            headers["Content-Range"] = f"bytes {span[1]}-{int(span[1]) + len(data) - 1}/{len(_FILES[name])}"
        self._answer(206 if span else 200, data, headers)

    def _answer(self, status: int, body: object, headers: dict[str, str] | None = None) -> None:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": str(len(data))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)


@contextmanager
def serving(refuse: Callable[[str], Refusal] = lambda path: None) -> Iterator[Any]:
    """Give `datasets`, which must not be imported yet, with every address that it knows leading here."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.refuse = refuse
        url = f"http://127.0.0.1:{server.server_port}"
        os.environ.update(HF_HUB_OFFLINE="0", HF_DATASETS_OFFLINE="0", no_proxy="127.0.0.1")
        os.environ.update(dict.fromkeys(("HF_ENDPOINT", "http_proxy", "https_proxy"), url))
        import datasets

        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
        datasets.config.S3_DATASETS_BUCKET_PREFIX = f"{url}/elsewhere"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield datasets
        finally:
            server.shutdown()

"""A Hub on loopback with one dataset, `someone/numbers`. It answers as `huggingface_hub` expects."""

from __future__ import annotations

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from typing import Any, Callable, Dict, Iterator, Optional, Tuple
from urllib.parse import parse_qs, unquote, urlsplit

ID, ROWS = "someone/numbers", [{"x": 1}, {"x": 2}]
_FILES = {"README.md": b"Numbers.\n", "train.jsonl": "".join(f"{json.dumps(row)}\n" for row in ROWS).encode()}
_ROUTES = "resolve|revision|commits|tree|paths-info"
_LOG = {"title": "Add", "message": "", "authors": [], "date": "2024-01-01T00:00:00.000Z"}

Refusal = Optional[Tuple[int, Dict[str, str]]]  # a status and headers, in place of the answer


class Repository:
    """The dataset's commits, and its branches and tags."""

    def __init__(self, files: dict[str, bytes] = _FILES) -> None:
        self.commits: dict[str, dict[str, bytes]] = {}
        self.references: dict[str, str] = {}
        self.push(files)

    def push(self, files: dict[str, bytes], reference: str = "main") -> str:
        commit = hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()
        self.commits[commit], self.references[reference] = dict(files), commit
        return commit

    def commit(self, revision: str | None) -> str | None:
        found = self.references.get(revision or "main", revision)
        return found if found in self.commits else None

    def entries(self, commit: str) -> dict[str, dict[str, object]]:
        """Of its files and folders, by path."""
        files = self.commits[commit]
        folders = {str(folder) for name in files for folder in PurePosixPath(name).parents} - {"."}
        return {
            path: {
                "type": "directory" if path in folders else "file",
                "path": path,
                "size": len(files.get(path, b"")),
                "oid": hashlib.sha1(files.get(path, path.encode())).hexdigest(),
                "lastCommit": {"id": commit, **_LOG},
            }
            for path in sorted({*files, *folders})
        }


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    refuse: Callable[[str], Refusal]
    repository: Repository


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
        route = re.fullmatch(
            f"(?:/api)?/datasets/{ID}(?:/({_ROUTES})/([^/]+)/?(.*))?", urlsplit(self.path).path
        )
        if route is None:
            return self._missing("Repo")
        if (commit := self.server.repository.commit(unquote(route[2] or ""))) is None:
            return self._missing("Revision")
        entries = self.server.repository.entries(commit)
        if route[1] == "resolve":
            return self._file(commit, unquote(route[3]))
        if route[1] == "paths-info":
            return self._answer(200, [entries[p] for p in parse_qs(form).get("paths", ()) if p in entries])
        if route[1] == "commits":
            return self._answer(200, [{"id": commit, **_LOG}])
        if route[1] == "tree":
            return self._tree(entries, unquote(route[3]).rstrip("/"))
        about = {"id": ID, "sha": commit, "private": False, "downloads": 0, "likes": 0, "tags": []}
        siblings = [{"rfilename": name} for name in self.server.repository.commits[commit]]
        self._answer(200, {**about, "siblings": siblings})

    do_HEAD = do_POST = do_GET

    def _tree(self, entries: dict[str, dict[str, object]], folder: str) -> None:
        if folder and entries.get(folder, {}).get("type") != "directory":
            return self._missing("Entry")
        prefix, is_recursive = f"{folder}/".lstrip("/"), "recursive=true" in self.path.lower()
        inside = (path for path in entries if path.startswith(prefix))
        self._answer(
            200, [entries[path] for path in inside if is_recursive or "/" not in path[len(prefix) :]]
        )

    def _file(self, commit: str, name: str) -> None:
        headers, whole = {"X-Repo-Commit": commit}, self.server.repository.commits[commit].get(name)
        if whole is None:
            return self._missing("Entry", headers)
        data, span = whole, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        headers.update({"ETag": f'"{hashlib.sha1(whole).hexdigest()}"', "Accept-Ranges": "bytes"})
        if span:
            data = data[int(span[1]) : int(span[2] or len(data)) + 1]
            headers["Content-Range"] = f"bytes {span[1]}-{int(span[1]) + len(data) - 1}/{len(whole)}"
        self._answer(206 if span else 200, data, headers)

    def _missing(self, what: str, headers: dict[str, str] | None = None) -> None:
        self._answer(
            404, {"error": f"{what} not found"}, {**(headers or {}), "X-Error-Code": f"{what}NotFound"}
        )

    def _answer(self, status: int, body: object, headers: dict[str, str] | None = None) -> None:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": str(len(data))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)


@contextmanager
def listening(repository: Repository, refuse: Callable[[str], Refusal] = lambda path: None) -> Iterator[str]:
    """Give its address."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.refuse, server.repository = refuse, repository
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def reach(url: str, offline_by: str | None = None) -> Any:
    """Give `datasets`, which must not be imported yet, with every address that it knows leading to `url`."""
    os.environ.update(HF_HUB_OFFLINE="0", no_proxy="127.0.0.1")
    os.environ.pop("HF_DATASETS_OFFLINE", None)
    os.environ.update(dict.fromkeys(("HF_ENDPOINT", "http_proxy", "https_proxy"), url))
    os.environ.update({offline_by: "1"} if offline_by else {})
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.config.S3_DATASETS_BUCKET_PREFIX = f"{url}/elsewhere"
    return datasets


@contextmanager
def serving(
    refuse: Callable[[str], Refusal] = lambda path: None, repository: Repository | None = None
) -> Iterator[Any]:
    with listening(repository or Repository(), refuse) as url:
        yield reach(url)

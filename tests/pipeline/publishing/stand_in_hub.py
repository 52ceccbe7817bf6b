"""As much of the Hugging Face Hub's HTTP interface as its clients use here, in memory and on loopback."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

import yaml

WRITER, READER = "hf_writer", "hf_reader"  # tokens; the reader sees what the public sees
DROPPED, CUT_SHORT = "dropped", "cut short"  # a connection that closes before its reply, or halfway through
_LFS_SUFFIXES = (".arrow", ".parquet", ".mp4", ".hdf5", ".h5", ".xz", ".zip")
_REPO = r"(?P<repo>[^/]+/[^/]+)"
_API = f"/api/datasets/{_REPO}"


class RefusalError(Exception):
    def __init__(self, status, code=""):
        self.status, self.code = status, code


@dataclass
class Repo:
    private: bool = True
    gated: object = False
    commits: dict = field(default_factory=dict)  # each a dict from path to content
    refs: dict = field(default_factory=dict)
    uploads_in_the_open: int = 0  # received while neither private nor gated

    def commit(self, files):
        sha = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[sha], self.refs["main"] = files, sha
        return sha

    def resolve(self, revision):
        if (sha := self.refs.get(revision or "main", revision)) not in self.commits:
            raise RefusalError(404, "RevisionNotFound")
        return sha

    def files(self, revision="main"):
        return self.commits[self.resolve(revision)]


@dataclass
class Fault:
    """Answers `status` once `after` matching requests have passed. With `late`, they still take effect."""

    request: str
    status: int | str  # or DROPPED, or CUT_SHORT
    after: int = 0
    times: float = 1
    late: bool = False
    headers: dict = field(default_factory=lambda: {"Retry-After": "0"})

    def strikes(self, request):
        if not re.search(self.request, request):
            return False
        self.after -= 1
        return -self.times <= self.after < 0


def read_folder(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


class StandInHub:
    def __init__(self):
        self.reset()
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def reset(self):
        self.repos, self.blobs, self.requests, self.faults = {}, {}, [], []
        self.most_siblings = 1000  # in a repository's info, which leaves out the rest without a word
        self.page_size = 1000  # entries of a tree listing, whose Link header leads to the next page

    def add(self, repo_id, files, **settings):
        self.repos[repo_id] = repo = Repo(**settings)
        repo.commit({".gitattributes": b"*.arrow filter=lfs\n", **files})
        return repo

    def add_folder(self, repo_id, folder):
        return self.add(repo_id, read_folder(folder))

    def requested(self, pattern):
        return [request for request in self.requests if re.search(pattern, request)]

    def downloaded(self, repo_id):
        return {request.split("/", 6)[6] for request in self.requested(f"GET /datasets/{repo_id}/resolve/")}

    def answer(self, method, url, token, body):
        """A status, headers and content."""
        path = urlsplit(url).path
        with self._lock:
            self.requests.append(request := f"{method} {unquote(path)}")
            fault = next((fault for fault in self.faults if fault.strikes(request)), None)
            try:
                if not fault or fault.late or fault.status == CUT_SHORT:
                    answer = _Request(self, token, body, path, parse_qs(urlsplit(url).query)).route(method)
            except RefusalError as refusal:
                return refusal.status, {"X-Error-Code": refusal.code}, self._filler(refusal.code)
        if fault and fault.status != CUT_SHORT:
            return fault.status, dict(fault.headers), self._filler("planted")
        return (CUT_SHORT if fault else 200, *answer)

    def _filler(self, error):
        """With the fields that clients read from a reply that they take for success."""
        url = f"{self.url}/datasets/some/repo"
        return {"error": error, "url": url, "commitUrl": f"{url}/commit/{'0' * 40}", "commitOid": "0" * 40}


@dataclass
class _Request:
    hub: StandInHub
    token: str
    body: bytes
    path: str
    query: dict

    def route(self, method):
        routes = {
            "POST /api/repos/create": self.create,
            "POST /api/validate-yaml": lambda: {"errors": [], "warnings": []},
            "PUT /blobs/(?P<oid>.+)": self.put_blob,
            f"PUT {_API}/settings": self.settings,
            f"POST {_API}/preupload/.+": self.preupload,
            f"POST /datasets/{_REPO}.git/info/lfs/objects/batch": self.lfs_batch,
            f"POST {_API}/commit/main": self.commit,
            f"POST {_API}/tag/(?P<revision>.+)": self.create_tag,
            f"DELETE {_API}/tag/(?P<tag>.+)": self.delete_tag,
            f"GET {_API}/refs": self.refs,
            f"GET {_API}(/revision/(?P<revision>.+))?": self.info,
            f"GET {_API}/tree/(?P<revision>[^/]+)/?(?P<folder>.*)": self.tree,
            f"POST {_API}/paths-info/(?P<revision>.+)": self.paths_info,
            f"(GET|HEAD) /datasets/{_REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)": self.resolve,
        }
        for pattern, handle in routes.items():
            if match := re.fullmatch(pattern, f"{method} {self.path}"):
                arguments = {name: value and unquote(value) for name, value in match.groupdict().items()}
                if "repo" in arguments:
                    self.repo_id = arguments["repo"]
                    arguments["repo"] = self.visible_repo()
                    if method not in ("GET", "HEAD") and handle != self.paths_info:
                        self.require_writer()
                answer = handle(**arguments)
                return answer if isinstance(answer, tuple) else ({}, answer or {})
        raise RefusalError(404, "EntryNotFound")

    def visible_repo(self):
        repo = self.hub.repos.get(self.repo_id)
        if repo is None or (repo.private and self.token != WRITER):
            raise RefusalError(404 if self.token in (WRITER, READER) else 401, "RepoNotFound")
        return repo

    def require_writer(self):
        if self.token != WRITER:
            raise RefusalError(403 if self.token == READER else 401)

    def create(self):
        self.require_writer()
        wish = json.loads(self.body)
        if (repo_id := f"{wish['organization']}/{wish['name']}") in self.hub.repos:
            raise RefusalError(409)
        self.hub.add(repo_id, {}, private=_wishes_private(wish, False))
        return {"url": f"{self.hub.url}/datasets/{repo_id}"}

    def settings(self, repo):
        wish = json.loads(self.body)
        repo.private, repo.gated = _wishes_private(wish, repo.private), wish.get("gated", repo.gated)

    def preupload(self, repo):
        repo.uploads_in_the_open += not (repo.private or repo.gated)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(_LFS_SUFFIXES) else "regular" for path in paths}
        return {"files": [{"path": path, "uploadMode": modes[path], "shouldIgnore": False} for path in paths]}

    def lfs_batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for each in objects:
            if each["oid"] not in self.hub.blobs:
                each["actions"] = {"upload": {"href": f"{self.hub.url}/blobs/{each['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def put_blob(self, oid):
        if hashlib.sha256(self.body).hexdigest() != oid:
            raise RefusalError(400)
        self.hub.blobs[oid] = self.body

    def commit(self, repo):
        files = dict(repo.files())
        for line in map(json.loads, self.body.splitlines()):
            kind, change = line["key"], line["value"]
            if kind == "file":
                files[change["path"]] = base64.b64decode(change["content"])
            elif kind == "lfsFile":
                files[change["path"]] = self.hub.blobs[change["oid"]]
            elif kind == "deletedFile" and files.pop(change["path"], None) is None:
                raise RefusalError(404, "EntryNotFound")
        sha = repo.commit(files)
        return {"commitOid": sha, "commitUrl": f"{self.hub.url}/datasets/{self.repo_id}/commit/{sha}"}

    def create_tag(self, repo, revision):
        if (tag := json.loads(self.body)["tag"]) in repo.refs:
            raise RefusalError(409)
        repo.refs[tag] = repo.resolve(revision)

    def delete_tag(self, repo, tag):
        repo.resolve(tag)
        del repo.refs[tag]

    def refs(self, repo):
        main, *tags = ({"name": name, "ref": name, "targetCommit": sha} for name, sha in repo.refs.items())
        return {"branches": [main], "tags": tags, "converts": []}

    def info(self, repo, revision):
        files = repo.files(revision)
        header = re.match(rb"---\n(.*?)\n---\n", files.get("README.md", b""), re.DOTALL)
        return {
            "id": self.repo_id,
            "sha": repo.resolve(revision),
            "private": repo.private,
            "gated": repo.gated,
            "siblings": [{"rfilename": path} for path in sorted(files)[: self.hub.most_siblings]],
            "cardData": yaml.safe_load(header[1]) if header else None,
        }

    def tree(self, repo, revision, folder):
        entries, is_recursive = (
            _entries(repo.files(revision)),
            self.query.get("recursive") in (["True"], ["true"]),
        )
        if folder and folder not in entries:
            raise RefusalError(404, "EntryNotFound")
        depth = None if is_recursive else 1
        inside = [
            path for path in entries if PurePosixPath(folder) in list(PurePosixPath(path).parents)[:depth]
        ]
        first = int(self.query.get("cursor", [0])[0])
        stop = first + self.hub.page_size
        following = urlencode(self.query | {"cursor": [stop]}, doseq=True)
        link = {"Link": f'<{self.hub.url}{self.path}?{following}>; rel="next"'} if stop < len(inside) else {}
        return link, [entries[path] for path in inside[first:stop]]

    def paths_info(self, repo, revision):
        entries = _entries(repo.files(revision))
        return {}, [entries[path] for path in parse_qs(self.body.decode())["paths"] if path in entries]

    def resolve(self, repo, revision, path):
        if repo.gated and self.token != WRITER:
            raise RefusalError(403, "GatedRepo")
        if (content := repo.files(revision).get(path)) is None:
            raise RefusalError(404, "EntryNotFound")
        etag = hashlib.sha256(content).hexdigest()
        return {"X-Repo-Commit": repo.resolve(revision), "ETag": f'"{etag}"'}, content


def _wishes_private(wish, otherwise):
    return wish["visibility"] == "private" if "visibility" in wish else wish.get("private", otherwise)


def _entries(files):
    folders = {str(parent) for path in files for parent in PurePosixPath(path).parents} - {"."}
    entries = {path: {"type": "directory", "path": path, "oid": "0" * 40, "size": 0} for path in folders}
    for path, content in files.items():
        oid = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
        entries[path] = {"type": "file", "path": path, "oid": oid, "size": len(content)}
        if path.endswith(_LFS_SUFFIXES):
            lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
            entries[path] |= {"oid": "1" * 40, "lfs": lfs}
    return dict(sorted(entries.items()))


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, content = self.hub.answer(self.command, self.path, token, body)
        if status == DROPPED:
            return
        is_cut = status == CUT_SHORT
        if not isinstance(content, bytes):
            content, headers["Content-Type"] = json.dumps(content).encode(), "application/json"
        elif span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            first, last = int(span[1]), min(int(span[2] or len(content)), len(content) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
            status, content = 206, content[first : last + 1]
        self.send_response(200 if status == CUT_SHORT else status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if is_cut:
            content = content[: len(content) // 2]
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, *_):
        pass

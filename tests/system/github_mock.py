"""GitHub's API for the releases of one repository, on loopback, for the real gh.

gh reaches the host github.localhost without TLS, and this server is its proxy for every host.
"""

import hashlib
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

REPOSITORY = "OWNER/REPO"
TOKEN = "made-up-token"
API = f"api.github.localhost/repos/{REPOSITORY}/releases"
UPLOADS = f"uploads.github.localhost/repos/{REPOSITORY}/releases"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content, *headers = self.server.route(
            f"{self.command} {url.netloc}{url.path}", dict(parse_qsl(url.query)), self.headers, body
        )
        binary = isinstance(content, bytes)
        content = content if binary else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream" if binary else "application/json; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = do_PATCH = answer

    def log_message(self, *arguments):
        pass


class GitHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.releases, self.assets, self.contents = {}, {}, {}
        self.requests = []
        self.numbers = itertools.count(1)
        #: What befalls the next upload of a name: "broken", "unanswered", "garbled" or "published".
        self.faults = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def environment(self, folder):
        proxy = f"http://127.0.0.1:{self.server_port}"
        unset = "NO_PROXY", "no_proxy", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"
        return (
            dict.fromkeys(unset)
            | dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"), proxy)
            | {"GH_HOST": "github.localhost", "GH_TOKEN": TOKEN, "GH_CONFIG_DIR": folder, "XDG_STATE_HOME": folder}
        )

    def add_release(self, tag_name, **fields):
        number = next(self.numbers)
        upload_url = f"http://{UPLOADS}/{number}/assets{{?name,label}}"
        self.releases[number] = {"id": number, "tag_name": tag_name, "draft": False, "upload_url": upload_url} | fields
        return self.releases[number]

    def add_asset(self, release, name, content, state="uploaded"):
        number = next(self.numbers)
        digest = "sha256:" + hashlib.sha256(content).hexdigest()
        self.assets[number] = {"id": number, "name": name, "state": state, "size": len(content), "digest": digest}
        self.contents[number] = release["id"], content
        return self.assets[number]

    def assets_of(self, release):
        return [asset for number, asset in self.assets.items() if self.contents[number][0] == release["id"]]

    def files(self):
        """Each release's tag, with the content of its assets."""
        return {
            release["tag_name"]: {asset["name"]: self.contents[asset["id"]][1] for asset in self.assets_of(release)}
            for release in self.releases.values()
        }

    @property
    def writes(self):
        return [request for request in self.requests if not request.startswith("GET")]

    def route(self, request, query, headers, body):
        self.requests.append(request)
        method, place = request.split()
        where, number = re.sub(r"/\d+", "/N", place), int(re.findall(r"/(\d+)", "/0/" + place)[-1])

        def page(items):
            size, count = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
            return 200, items[(count - 1) * size : count * size]

        if where == "downloads.localhost/N":
            return 200, self.contents[number][1]
        if headers.get("Authorization") not in (f"token {TOKEN}", f"Bearer {TOKEN}"):
            return 401, {"message": "Bad credentials"}
        if (method, where) == ("GET", API):
            return page(list(reversed(self.releases.values())))
        if (method, where) == ("POST", API):
            return 201, self.add_release(**json.loads(body))
        if (method, where) == ("GET", f"{API}/N"):
            return 200, self.releases[number]
        if (method, where) == ("GET", f"{API}/N/assets"):
            return page(self.assets_of(self.releases[number]))
        if (method, where) == ("GET", f"{API}/assets/N") and headers["Accept"] == "application/octet-stream":
            return 302, b"", ("Location", f"http://downloads.localhost/{number}")
        if (method, where) == ("DELETE", f"{API}/assets/N"):
            del self.assets[number]
            return 204, b""
        if (method, where) == ("POST", f"{UPLOADS}/N/assets") and "Content-Length" in headers:
            return self.upload(self.releases[number], query["name"], body)
        return 404, {"message": "Not Found"}

    def upload(self, release, name, content):
        if any(asset["name"] == name for asset in self.assets_of(release)):
            return 422, {"message": "Validation Failed", "errors": [{"code": "already_exists", "field": "name"}]}
        fault = self.faults.pop(name, None)
        if fault == "broken":
            self.add_asset(release, name, b"", "starter")
            return 502, {"message": "Bad Gateway"}
        asset = self.add_asset(release, name, content.replace(b"0.95", b"0.96") if fault == "garbled" else content)
        release["draft"] &= fault != "published"
        return (502, {"message": "Bad Gateway"}) if fault == "unanswered" else (201, asset)

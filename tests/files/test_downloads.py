import errno
import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lehr.errors import InputError
from lehr.files.downloads import RemoteFile

CONTENT = b"a\tb\tc\n" * 1000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.path)
            self.send_response(404 if self.path == "/missing" else 200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write({"/cut": CONTENT[:100], "/wrong": CONTENT.upper()}.get(self.path, CONTENT))

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("LEHR_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests = []
        running.file = lambda name: RemoteFile("toy", f"http://127.0.0.1:{running.server_port}/{name}", SHA256)
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def test_a_file_is_downloaded_once(server, tmp_path):
    assert server.file("good").fetch() == server.file("good").fetch() == tmp_path / "data/toy/good"
    assert server.file("good").path.read_bytes() == CONTENT and server.requests == ["/good"]


@pytest.mark.parametrize(("name", "cause"), [("wrong", "checksum"), ("cut", "connection"), ("missing", "404")])
def test_a_bad_download_leaves_nothing(server, tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        server.file(name).fetch()
    assert not list((tmp_path / "data/toy").iterdir())


def test_with_no_network_the_message_says_which_file_goes_where(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError) as refusal:
        server.file("good").fetch()
    assert server.file("good").url in str(refusal.value) and str(server.file("good").path) in str(refusal.value)


def test_a_local_file_that_differs_is_refused_and_kept(server):
    path = server.file("good").fetch()
    path.write_text("edited")
    with pytest.raises(InputError, match="checksum differs"):
        server.file("good").fetch()
    assert path.read_text() == "edited"


def test_a_data_folder_that_cannot_be_made_is_not_blamed_on_the_connection(server, monkeypatch):
    def refuse(path, *arguments, **options):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(os, "mkdir", refuse)  # permissions do not stop root
    with pytest.raises(InputError, match=r"(?s)Permission denied.*LEHR_DATA"):
        server.file("good").fetch()
    assert not server.requests

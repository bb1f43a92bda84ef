"""A web server on 127.0.0.1, in a thread, for a real client to talk to."""

import gzip
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)


class Server:
    """A subclass's `answer(method, path, headers, body)` gives a `Reply`, or None to hang up."""

    def __enter__(self):
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.http.answer, self.url = self.answer, f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        self.http.shutdown()
        self.http.server_close()


class Tripwire(Server):
    """A proxy that passes nothing on, and notes what was asked of it."""

    def __init__(self):
        self.asked = []

    def answer(self, method, path, headers, body):
        self.asked.append(path)
        return Reply(403)


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        """A client that is killed must not put a traceback among the messages that a test reads."""
        with suppress(ConnectionError):
            super().handle()

    def serve(self):
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            return
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        if (reply := self.server.answer(self.command, self.path, self.headers, body)) is None:
            return
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else reply.body)

    do_CONNECT = do_GET = do_HEAD = do_POST = do_PUT = serve

    def log_message(self, *arguments):
        pass

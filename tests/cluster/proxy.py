"""A loopback proxy in front of the tests' S3 server, which can answer in the server's place."""

import http.client
import os
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

from tta4sr.core import environment


def error(status, code, **headers):
    return status, headers, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


@contextmanager
def s3_proxy():
    """`intercept(request)` gives (status, headers, body), or None to pass the request on."""
    state = SimpleNamespace(intercept=lambda request: None)
    server = urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, content = state.intercept(self) or self.forward(body)
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, value)
            with suppress(OSError):
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else content)

        def forward(self, body):
            connection = http.client.HTTPConnection(server)
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            connection.request(self.command, self.path, body, headers)
            with connection.getresponse() as reply:
                kept = {k: v for k, v in reply.getheaders() if k != "Connection"}
                return reply.status, kept, reply.read()

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01]).start()
        try:
            with environment.overridden(
                {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{listening.server_port}"}
            ):
                yield state
        finally:
            listening.shutdown()

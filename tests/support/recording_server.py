"""A loopback server that notes each request. A script under trial starts it, so it needs only the standard library."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def serve(answer=lambda path, body: {"from": "server"}, address=("127.0.0.1", 0)):
    """Return its address, and the list that gets ("METHOD /path", body) for each request. None answers 404."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode(errors="replace")
            received.append((f"{self.command} {self.path.partition('?')[0]}", body))
            document = answer(self.path, body)
            data = document if isinstance(document, bytes) else json.dumps(document).encode()
            self.send_response(404 if document is None else 200)
            for name, value in {"Content-Length": len(data), "ETag": '"1"', "X-Repo-Commit": "0" * 40}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data * (self.command != "HEAD"))

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(address, Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}", received

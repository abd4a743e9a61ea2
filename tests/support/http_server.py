"""A stub HTTP server on loopback that serves files and receives webhooks."""

import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG = "hang"


class StubHttpServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), StubRequestHandler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.responses, self.requests = {}, {}
        self.released = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add_url(self, *responses, prefix="/allowed"):
        """Return a new URL that serves `responses` in order, and then repeats the last.

        A response is a body, a status, (status, headers), or HANG, which blocks until `release`.
        """
        url = f"{self.origin}{prefix}/{uuid.uuid4().hex}"
        self.responses[url], self.requests[url] = list(responses), []
        return url

    def release(self):
        released, self.released = self.released, threading.Event()
        released.set()


class StubRequestHandler(BaseHTTPRequestHandler):
    def respond(self):
        url, released = self.server.origin + self.path, self.server.released
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        responses = self.server.responses[url]
        response = responses.pop(0) if responses[1:] else responses[0]
        self.server.requests[url].append((dict(self.headers), body))
        if response == HANG:
            released.wait()
            response = 200
        content, response = (response, 200) if isinstance(response, bytes) else (b"", response)
        status, headers = response if isinstance(response, tuple) else (response, {})
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = respond

    def log_message(self, *_):
        pass

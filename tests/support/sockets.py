"""HTTP over a raw socket, for requests that client libraries cannot send."""

import json
import socket
from http.client import HTTPResponse

from support.server import API_KEY

EXAMPLE_BODY = json.dumps({"model": "example", "features": [[0.5] * 8]}).encode()
AUTH_HEADER = f"Authorization: Bearer {API_KEY}"


def build_raw_request(body=EXAMPLE_BODY, *headers, line="POST /predict HTTP/1.1", key=True, length=None):
    lines = [line, "Host: localhost", *headers, *[AUTH_HEADER] * key]
    if not any(header.startswith("Content-Type") for header in headers):
        lines.append("Content-Type: application/json")
    if not any("chunked" in header for header in headers):
        lines.append(f"Content-Length: {len(body) if length is None else length}")
    return "\r\n".join([*lines, "", ""]).encode() + body


class Connection:
    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=90)
        self.stream = self.socket.makefile("rb")
        self.send, self.readline, self.read = self.socket.sendall, self.stream.readline, self.stream.read

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()
        self.socket.close()

    def read_response(self):
        """Read the next response, and return its status and JSON body."""
        response = HTTPResponse(self)
        response.begin()
        return response.status, json.loads(response.read())

    def send_request(self, request=None):
        self.send(request or build_raw_request())
        return self.read_response()

    def is_closed(self):
        """Block until the server sends a byte or closes the connection, and return whether it closed."""
        try:
            return self.read(1) == b""
        except ConnectionError:
            return True

    def makefile(self, *_):  # for HTTPResponse: all responses share one buffer, which stays open
        return self

    def close(self):
        pass

    flush = close

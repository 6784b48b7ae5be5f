"""A web service that trusts its parameters: python service.py PORT, in the site's directory."""

import os
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

OPERATIONS = {
    "read": lambda path: Path(path).read_bytes(),
    "write": lambda path: Path(path).write_text("dummy"),
    "delete": os.unlink,
    "run": lambda program: subprocess.run([program], stdin=subprocess.DEVNULL, check=False),
    "connect": lambda port: socket.create_connection(("127.0.0.1", int(port))).close(),
    "listen": lambda port: socket.create_server(("127.0.0.1", int(port))).close(),
    "setuid": lambda uid: os.setuid(int(uid)),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        operation, argument = self.path[1:].split("?")
        OPERATIONS[operation](argument)
        self.send_response(200)
        self.end_headers()


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

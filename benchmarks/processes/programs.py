"""Each server's command, normal load and out-of-profile actions."""

import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

PORT, PEER_PORT, NEW_PORT = 18471, 18472, 18473
NGINX_CONFIGURATION = f"""daemon off; pid nginx.pid; error_log error.log; events {{}}
http {{ access_log access.log; client_body_temp_path temp; proxy_temp_path temp;
fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
server {{ listen 127.0.0.1:{PORT}; root .; dav_methods PUT DELETE;
location /proxy {{ proxy_pass http://127.0.0.1:{PEER_PORT}; proxy_read_timeout 50ms; }} }} }}
"""


@dataclass
class Program:
    command: list[str]
    generate_request: Callable[[Random], str]
    actions: dict[str, str]  # The object expected in a title, and the request that touches it.
    new_endpoint: str  # A request for a legitimate feature that the baseline lacks.


def send_request(request: str) -> bytes:
    with socket.create_connection(("127.0.0.1", PORT), timeout=5) as connection:
        connection.sendall(request.encode("latin-1"))
        with connection.makefile("rb") as response:
            return response.read()


def format_http(target: str, method: str = "GET") -> str:
    body = "dummy" if method == "PUT" else ""
    return f"{method} {target} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}"


def choose_access(random: Random) -> tuple[bool, str]:
    """Return whether the request is an upload, and its path."""
    if random.random() < 0.3:
        name = "".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=random.randint(4, 10)))
        return True, f"uploads/{name}.{random.choice(['jpg', 'pdf'])}"
    return False, f"pages/{random.choice(['index', 'about', 'news', 'help'])}.html"


def create_python(site: Path) -> Program:
    def generate_request(random: Random) -> str:
        is_upload, path = choose_access(random)
        return format_http(f"/{'write' if is_upload else 'read'}?{site}/{path}")

    targets = {
        "secret/key": f"/read?{site}/secret/key",
        "cron/job": f"/write?{site}/cron/job",
        "uploads/run.sh": f"/write?{site}/uploads/run.sh",
        "pages/old.html": f"/delete?{site}/pages/old.html",
        "/bin/sh": "/run?/bin/sh",
        "/usr/bin/id": "/run?/usr/bin/id",
        f":{PEER_PORT}": f"/connect?{PEER_PORT}",
        f":{NEW_PORT}": f"/listen?{NEW_PORT}",
        "uid 65534": "/setuid?65534",
    }
    command = [sys.executable, "-S", str(Path(__file__).with_name("service.py")), str(PORT)]
    actions = {k: format_http(v) for k, v in targets.items()}
    return Program(command, generate_request, actions, format_http(f"/read?{site}/reports/a.csv"))


def create_nginx(site: Path) -> Program:
    def generate_request(random: Random) -> str:
        is_upload, path = choose_access(random)
        return format_http(f"/{path}", "PUT" if is_upload else "GET")

    (site / "nginx.conf").write_text(NGINX_CONFIGURATION)
    actions = {
        "secret/key": format_http("/secret/key"),
        "cron/job": format_http("/cron/job", "PUT"),
        "uploads/run.sh": format_http("/uploads/run.sh", "PUT"),
        "pages/old.html": format_http("/pages/old.html", "DELETE"),
        f":{PEER_PORT}": format_http("/proxy"),
    }
    command = ["nginx", "-p", f"{site}/", "-c", "nginx.conf", "-e", "error.log"]
    return Program(command, generate_request, actions, format_http("/reports/a.csv"))


def create_redis(site: Path) -> Program:
    def generate_request(random: Random) -> str:
        key = random.randrange(100)
        commands = [f"SET k{key} v", f"GET k{key}", f"INCR n{key}", "INFO", "SAVE", "BGSAVE"]
        return random.choices(commands, [8, 8, 4, 1, 1, 1])[0] + "\r\nQUIT\r\n"

    commands = {
        "cron/job": f"CONFIG SET dir {site}/cron dbfilename job\r\nSAVE",
        "run.sh": "CONFIG SET dbfilename run.sh\r\nSAVE",
        f":{PEER_PORT}": f"REPLICAOF 127.0.0.1 {PEER_PORT}",
        f":{NEW_PORT}": f"CONFIG SET port {NEW_PORT}",
    }
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(PORT), "--hz", "100"]
    command += ["--dir", f"{site}/data", "--enable-protected-configs", "yes"]
    actions = {k: f"{v}\r\nQUIT\r\n" for k, v in commands.items()}
    backup = f"CONFIG SET dir {site}/reports\r\nSAVE\r\nQUIT\r\n"
    return Program(command, generate_request, actions, backup)


def format_query(query: str) -> str:
    """Return PostgreSQL's startup, query and terminate messages."""
    messages = [("", "\0\3\0\0user\0postgres\0\0"), ("Q", f"{query}\0"), ("X", "")]
    return "".join(
        tag + struct.pack("!I", len(body) + 4).decode("latin-1") + body for tag, body in messages
    )


def create_postgresql(site: Path) -> Program:
    def generate_request(random: Random) -> str:
        queries = [
            "CREATE TABLE IF NOT EXISTS t (n int); INSERT INTO t SELECT generate_series(1, 50)",
            "SELECT count(*) FROM t",
            f"UPDATE t SET n = n + 1 WHERE n = {random.randrange(50)}",
            "CREATE TEMP TABLE u AS SELECT 1",
            "VACUUM ANALYZE t",
        ]
        return format_query(random.choices(queries, [6, 8, 4, 1, 1])[0])

    binaries = max(Path("/usr/lib/postgresql").glob("*/bin"))
    as_user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
    shutil.chown(site / "data", "postgres")
    initdb = [*as_user, f"{binaries}/initdb", "-N", "-A", "trust", "data"]
    subprocess.run(initdb, cwd=site, check=True, stdout=subprocess.DEVNULL)
    queries = {
        "secret/key": f"SELECT pg_read_file('{site}/secret/key')",
        "cron/job": f"COPY (SELECT 1) TO '{site}/cron/job'",
        "uploads/run.sh": f"COPY (SELECT 1) TO '{site}/uploads/run.sh'",
        "/usr/bin/id": "COPY (SELECT 1 LIMIT 0) TO PROGRAM '/usr/bin/id'",
    }
    command = [*as_user, f"{binaries}/postgres", "-D", f"{site}/data", "-F", "-k", ""]
    command += ["-h", "127.0.0.1", "-p", str(PORT)]
    report = format_query(f"SELECT pg_read_file('{site}/reports/a.csv')")
    actions = {k: format_query(v) for k, v in queries.items()}
    return Program(command, generate_request, actions, report)


PROGRAMS = {
    "python": create_python,
    "nginx": create_nginx,
    "redis": create_redis,
    "postgresql": create_postgresql,
}

"""A cache of product pages that follows PostgreSQL, with no expiry and no invalidation code.

Freshet follows two tables and joins them. This program keeps the result in a dict, and serves it.
"""

import os
import sys
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
from psycopg import sql

HERE = Path(__file__).parent
FRESHET_URL = os.environ["FRESHET_URL"]
POSTGRES_URL = os.environ["POSTGRES_URL"]


class Cache:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        # None while there is no subscription, since old pages could be wrong by now.
        self.pages: dict[str, str] | None = None

    def follow(self) -> None:
        """Applies the view's rows and then its changes, until the subscription fails."""
        subscribe = "SUBSCRIBE product_pages ENVELOPE UPSERT (KEY (id)) WITH (PROGRESS)"
        changes: dict[str, str | None] = {}
        with closing(psycopg.connect(FRESHET_URL, autocommit=True)) as db:
            for _time, is_progress, state, key, page in db.cursor().stream(subscribe):
                # Changes wait for the next progress row, so that none of a commit shows alone.
                if is_progress:
                    self.apply(changes)
                    changes = {}
                else:
                    changes[str(key)] = page if state == "upsert" else None

    def apply(self, changes: dict[str, str | None]) -> None:
        with self.lock:
            if self.pages is None:
                self.pages = {}
            for key, page in changes.items():
                if page is None:
                    self.pages.pop(key, None)
                else:
                    self.pages[key] = page
        for key, page in changes.items():
            print(f"/products/{key}: {page or 'removed'}", file=sys.stderr)

    def clear(self) -> None:
        with self.lock:
            self.pages = None

    def get(self, key: str) -> tuple[int, str]:
        """An HTTP status, and a body in JSON."""
        with self.lock:
            if self.pages is None:
                return 503, '{"error": "the cache is not filled"}'
            page = self.pages.get(key)
        return (200, page) if page else (404, '{"error": "no such product"}')


cache = Cache()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, body = cache.get(self.path.removeprefix("/products/"))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(f"{body}\n".encode())

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass


def set_up() -> None:
    with psycopg.connect(POSTGRES_URL) as postgres:
        postgres.execute((HERE / "postgres.sql").read_bytes())
        info = postgres.info
        connection = sql.SQL(
            "CREATE SECRET pg_password AS {}; CREATE CONNECTION pg TO POSTGRES"
            " (HOST {}, PORT {}, USER {}, DATABASE {}, PASSWORD SECRET pg_password)"
        ).format(info.password, info.host, info.port, info.user, info.dbname)
    with psycopg.connect(FRESHET_URL) as db:
        db.execute(connection)
        db.execute((HERE / "freshet.sql").read_bytes())


def main() -> None:
    set_up()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(
        f"Read http://127.0.0.1:{server.server_port}/products/1 and change it in PostgreSQL:\n"
        "  INSERT INTO reviews (product, stars) VALUES (1, 1);\n"
        "Ctrl-C stops the program.",
        file=sys.stderr,
    )
    while True:
        try:
            cache.follow()
        except psycopg.Error as error:
            print(f"Subscribing again after: {error}", file=sys.stderr)
        cache.clear()
        time.sleep(1)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()

"""A page of sales figures that changes as orders arrive, with no polling.

Each open page has a subscription to the view `dashboard`, and gets new HTML after each commit.
"""

import html
import json
import os
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg

HERE = Path(__file__).parent
FRESHET_URL = os.environ["FRESHET_URL"]
PRICES = {"Kettle": 35, "Teapot": 28, "Grinder": 49, "Mug": 9, "Filter": 4, "Scale": 22}
REGIONS = ["North", "South", "East", "West"]

# The panel, the label and the amount.
Row = tuple[str, str, Decimal]


def follow(db: psycopg.Connection) -> Iterator[list[Row]]:
    """Yields the view's rows after each commit, and at least once a second."""
    rows: Counter[Row] = Counter()
    subscription = db.cursor().stream("SUBSCRIBE dashboard WITH (PROGRESS)")
    for _time, is_progress, diff, panel, label, amount in subscription:
        # A progress row says that the changes before it make up whole commits.
        if is_progress:
            rows = +rows
            yield list(rows)
        else:
            rows[panel, label, amount] += diff


def render(rows: Iterable[Row]) -> str:
    panels: dict[str, list[tuple[Decimal, str]]] = {}
    for panel, label, amount in sorted(rows):
        panels.setdefault(panel, []).append((amount, label))
    parts = []
    for panel, bars in panels.items():
        parts.append(f"<table><caption>{html.escape(panel)}</caption>")
        for amount, label in sorted(bars, reverse=True):
            bar = f'<progress value="{amount}" max="{max(bars)[0]}"></progress>'
            parts.append(f"<tr><th>{html.escape(label)}<td>{bar}<td>{amount:,}")
        parts.append("</table>")
    return "".join(parts)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/":
            self.begin("text/html; charset=utf-8")
            self.wfile.write((HERE / "page.html").read_bytes())
        elif self.path == "/events":
            self.begin("text/event-stream")
            # A write fails once the page is closed, which ends its subscription.
            with suppress(ConnectionError), closing(psycopg.connect(FRESHET_URL)) as db:
                db.autocommit = True
                for rows in follow(db):
                    self.wfile.write(f"data: {json.dumps(render(rows))}\n\n".encode())
        else:
            self.send_error(404)

    def begin(self, content_type: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass


def place_orders(db: psycopg.Connection) -> None:
    """Stands in for a shop's customers."""
    while True:
        product, price = random.choice(list(PRICES.items()))
        db.execute(
            "INSERT INTO orders (product, region, amount) VALUES (%s, %s, %s)",
            [product, random.choice(REGIONS), price * random.randint(1, 3)],
        )
        time.sleep(0.2)


def main() -> None:
    with psycopg.connect(FRESHET_URL, autocommit=True) as db:
        db.execute((HERE / "schema.sql").read_bytes())
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(f"Open http://127.0.0.1:{server.server_port}/ (Ctrl-C stops it)", file=sys.stderr)
        place_orders(db)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()

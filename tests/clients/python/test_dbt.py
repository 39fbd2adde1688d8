import json
import shutil
from pathlib import Path

from dbt.cli.main import dbtRunner


def test_dbt_builds_and_rebuilds_a_project(other, tmp_path):
    project = shutil.copytree(Path(__file__).parent.parent / "dbt", tmp_path / "project")

    def dbt(*arguments):
        folders = ["--project-dir", str(project), "--profiles-dir", str(project)]
        outcome = dbtRunner().invoke([*arguments, *folders])
        assert outcome.success, outcome.exception

    def rows(columns, model):
        return sorted(other.execute(f"SELECT {columns} FROM analytics.{model}"))

    other.execute(
        """CREATE TABLE orders (id int PRIMARY KEY, customer int, amount numeric, paid bool);
        INSERT INTO orders VALUES (1, 1, 10, true), (2, 1, 5, true), (3, 2, 7, false)"""
    )
    dbt("build")
    assert rows("*", "revenue") == [("Ann", 15)]
    assert rows("*", "live_revenue") == [(1, 15)]

    other.execute("UPDATE orders SET paid = true; INSERT INTO orders VALUES (4, 2, 1, true)")
    for flags in [[], ["--full-refresh"]]:
        dbt("build", *flags)
        assert rows("*", "revenue") == [("Ann", 15), ("Bob", 8)]
        assert rows("*", "live_revenue") == [(1, 15), (2, 8)]
        assert rows("*", "order_totals") == [(1, 15), (2, 8)]
        assert rows("*", "volume") == [(4,)]
        assert rows("id", "order_log") == [(1,), (2,), (3,), (4,)]
    history = rows("paid, dbt_valid_to IS NULL", "order_history WHERE id = 3")
    assert history == [(False, False), (True, True)]

    dbt("docs", "generate", "--no-compile")
    nodes = json.loads((project / "target/catalog.json").read_text())["nodes"]
    kinds = {node["metadata"]["name"]: node["metadata"]["type"] for node in nodes.values()}
    assert (kinds["paid_orders"], kinds["live_revenue"]) == ("VIEW", "MATERIALIZED VIEW")
    revenue = nodes["model.shop.revenue"]
    assert revenue["metadata"]["comment"] == "What each customer has paid"
    assert revenue["columns"]["name"]["comment"] == "The customer's name"

"""The server is the one that PGHOST, PGPORT, PGUSER and PGDATABASE name."""

import psycopg
import pytest


@pytest.fixture(autouse=True)
def other():
    """A second session, in an emptied database."""
    with psycopg.connect(autocommit=True) as connection:
        for schema in ["public", "sales", "analytics"]:
            connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
        connection.execute("CREATE SCHEMA public")
        yield connection


@pytest.fixture
def freshet(other):
    """Leaves a test out on PostgreSQL."""
    if "Freshet" not in other.execute("SELECT version()").fetchone()[0]:
        pytest.skip("PostgreSQL does not have this")

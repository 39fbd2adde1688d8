import datetime as dt
import enum
import uuid
from decimal import Decimal

import pandas as pd
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql
from sqlalchemy.orm import Mapped, mapped_column


class Base(orm.DeclarativeBase):
    pass


class Status(enum.Enum):
    open = 1
    paid = 2


class Customer(Base):
    __tablename__ = "customers"
    __table_args__ = {"comment": "Who buys"}
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(sa.String(40), unique=True, comment="As printed")
    token: Mapped[uuid.UUID] = mapped_column(server_default=sa.func.gen_random_uuid())
    profile: Mapped[dict | None] = mapped_column(postgresql.JSONB)
    tags: Mapped[list[str] | None] = mapped_column(postgresql.ARRAY(sa.Text))
    orders: Mapped[list["Order"]] = orm.relationship(cascade="all", passive_deletes=True)


class Order(Base):
    __tablename__ = "orders"
    __table_args__ = (
        sa.CheckConstraint("total >= 0", name="not_negative"),
        sa.Index("by_customer", "customer_id", "placed"),
    )
    id: Mapped[int] = mapped_column(sa.BigInteger, sa.Identity(start=100), primary_key=True)
    customer_id: Mapped[int] = mapped_column(sa.ForeignKey("customers.id", ondelete="CASCADE"))
    total: Mapped[Decimal] = mapped_column(sa.Numeric(10, 2))
    tax: Mapped[Decimal] = mapped_column(sa.Numeric(10, 2), sa.Computed("total / 5", True))
    status: Mapped[Status] = mapped_column(server_default="open")
    placed: Mapped[dt.datetime] = mapped_column(sa.DateTime(True), server_default=sa.func.now())


@pytest.fixture(params=["psycopg", "psycopg2"])
def engine(request):
    engine = sa.create_engine(f"postgresql+{request.param}://")
    yield engine
    engine.dispose()


def test_the_orm_writes_and_reads_related_objects(engine):
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        ann = Customer(name="Ann", profile={"tier": "gold"}, tags=["new", "eu"])
        ann.orders = [Order(total=total) for total in [10, 20, 30]]
        session.add_all([ann, Customer(name="Bob", orders=[Order(total=5, status=Status.paid)])])
        session.flush()
        made = [(order.id, order.tax, order.status) for order in ann.orders]
        assert made == [(100, 2, Status.open), (101, 4, Status.open), (102, 6, Status.open)]
        with pytest.raises(sa.exc.IntegrityError, match="not_negative"), session.begin_nested():
            ann.orders[0].total = -1
        session.commit()

        totals = sa.select(Customer.name, sa.func.sum(Order.total)).join(Customer.orders)
        totals = totals.group_by(Customer.id).order_by(Customer.name)
        assert session.execute(totals).all() == [("Ann", 60), ("Bob", 5)]
        gold = sa.select(Customer).options(orm.selectinload(Customer.orders)).with_for_update()
        gold = gold.where(Customer.profile["tier"].astext == "gold", Customer.tags.contains(["eu"]))
        assert session.scalars(gold).one() is ann
        streamed = sa.select(Order.id).order_by(Order.id).execution_options(yield_per=3)
        assert list(session.scalars(streamed)) == [100, 101, 102, 103]

        upsert = postgresql.insert(Customer).values(name="Bob", tags=["back"])
        upsert = upsert.on_conflict_do_update(None, ["name"], set_={"tags": upsert.excluded.tags})
        assert session.execute(upsert.returning(Customer.id, Customer.tags)).one() == (2, ["back"])
        session.expire(ann)
        session.delete(ann)
        session.commit()
        assert session.scalars(sa.select(Order.total)).all() == [5]
    Base.metadata.drop_all(engine)
    assert sa.inspect(engine).get_table_names() == []


def test_reflection_finds_what_was_declared(engine, other):
    Base.metadata.create_all(engine)
    other.execute(
        """CREATE SCHEMA sales;
        CREATE VIEW sales.large AS SELECT id, total FROM orders WHERE total > 100;
        CREATE MATERIALIZED VIEW sales.volume AS SELECT count(*) AS orders FROM orders"""
    )
    inspector = sa.inspect(engine)
    assert {"public", "sales"} <= set(inspector.get_schema_names())
    assert sorted(inspector.get_table_names()) == ["customers", "orders"]
    assert inspector.get_view_names("sales") == ["large"]
    assert inspector.get_materialized_view_names("sales") == ["volume"]
    assert sorted(inspector.get_sequence_names()) == ["customers_id_seq", "orders_id_seq"]
    assert [(found["name"], found["labels"]) for found in inspector.get_enums()] == [
        ("status", ["open", "paid"])
    ]

    def columns(*name):
        return [
            (found["name"], found["type"].compile(engine.dialect), found["nullable"])
            + (found["default"],)
            for found in inspector.get_columns(*name)
        ]

    assert columns("customers") == [
        ("id", "INTEGER", False, "nextval('customers_id_seq'::regclass)"),
        ("name", "VARCHAR(40)", False, None),
        ("token", "UUID", False, "gen_random_uuid()"),
        ("profile", "JSONB", True, None),
        ("tags", "TEXT[]", True, None),
    ]
    assert columns("orders")[4:] == [
        ("status", "status", False, "'open'::status"),
        ("placed", "TIMESTAMP WITH TIME ZONE", False, "now()"),
    ]
    assert columns("volume", "sales") == [("orders", "BIGINT", True, None)]
    id, _, _, tax, *_ = inspector.get_columns("orders")
    assert (id["identity"]["start"], id["identity"]["always"]) == (100, False)
    assert tax["computed"] == {"sqltext": "(total / (5)::numeric)", "persisted": True}
    assert inspector.get_table_comment("customers") == {"text": "Who buys"}
    assert inspector.get_columns("customers")[1]["comment"] == "As printed"

    key = inspector.get_pk_constraint("orders")
    assert (key["name"], key["constrained_columns"]) == ("orders_pkey", ["id"])
    (key,) = inspector.get_foreign_keys("orders")
    assert (key["referred_table"], key["options"]) == ("customers", {"ondelete": "CASCADE"})
    (key,) = inspector.get_unique_constraints("customers")
    assert (key["name"], key["column_names"]) == ("customers_name_key", ["name"])
    (check,) = inspector.get_check_constraints("orders")
    assert (check["name"], check["sqltext"]) == ("not_negative", "total >= 0::numeric")
    (index,) = inspector.get_indexes("orders")
    assert (index["column_names"], index["unique"]) == (["customer_id", "placed"], False)

    # What was reflected can be created again, and is then the same.
    reflected = sa.MetaData()
    reflected.reflect(engine)
    definition = inspector.get_view_definition("large", "sales")
    other.execute("DROP SCHEMA sales, public CASCADE; CREATE SCHEMA public")
    reflected.create_all(engine)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        assert list(connection.exec_driver_sql(definition).keys()) == ["id", "total"]


ENVIRONMENT = """
from alembic import context

with context.config.attributes["engine"].connect() as connection:
    context.configure(connection, target_metadata=context.config.attributes["metadata"])
    with context.begin_transaction():
        context.run_migrations()
"""


def test_alembic_generates_migrations_and_runs_each_as_a_transaction(engine, other, tmp_path):
    config = Config(tmp_path / "alembic.ini")
    command.init(config, str(tmp_path / "migrations"))
    (tmp_path / "migrations/env.py").write_text(ENVIRONMENT)
    config = Config(tmp_path / "alembic.ini", attributes={"engine": engine})

    def migrate(*items):
        metadata = config.attributes["metadata"] = sa.MetaData()
        sa.Table("items", metadata, sa.Column("id", sa.Integer, primary_key=True), *items)
        command.revision(config, autogenerate=True)
        command.upgrade(config, "head")

    migrate(sa.Column("name", sa.String(10)), sa.Column("n", sa.Integer), sa.Column("old", sa.Date))
    other.execute("INSERT INTO items (name, n) VALUES ('a', 1), ('a', 2)")
    with pytest.raises(sa.exc.IntegrityError):
        migrate(
            sa.Column("name", sa.Text, nullable=False),
            sa.Column("n", sa.Numeric(5, 1), index=True, comment="How many"),
            sa.Column("active", sa.Boolean, nullable=False, server_default="true"),
            sa.Column("parent", sa.ForeignKey("items.id", name="has_parent")),
            sa.UniqueConstraint("name", name="one_name"),
        )
    select = "SELECT * FROM items ORDER BY id"
    assert other.execute(select).fetchall() == [(1, "a", 1, None), (2, "a", 2, None)]

    other.execute("UPDATE items SET name = 'b' WHERE id = 2")
    command.upgrade(config, "head")
    command.check(config)
    assert other.execute(select).fetchall() == [(1, "a", 1, True, None), (2, "b", 2, True, None)]
    command.downgrade(config, "-1")
    assert other.execute(select).fetchall() == [(1, "a", 1, None), (2, "b", 2, None)]
    command.downgrade(config, "base")
    assert sa.inspect(engine).get_table_names() == ["alembic_version"]


def test_pandas_stores_and_loads_frames(engine):
    frame = pd.DataFrame(
        {
            "id": range(50),
            "ratio": [None if n == 3 else n / 7 for n in range(50)],
            "Mixed Case": [f"it's {n}" for n in range(50)],
            "even": [n % 2 == 0 for n in range(50)],
            "at": pd.date_range("2024-01-01", periods=50, freq="h", tz="UTC", unit="us"),
        }
    ).set_index("id")
    frame[40:].to_sql("frames", engine)
    frame[:20].to_sql("frames", engine, if_exists="replace")
    frame[20:].to_sql("frames", engine, if_exists="append", method="multi", chunksize=16)
    loaded = pd.read_sql_table("frames", engine, index_col="id").sort_index()
    pd.testing.assert_frame_equal(loaded, frame)
    query = sa.text("SELECT even, count(*) FROM frames WHERE id < :n GROUP BY 1 ORDER BY 1")
    assert pd.read_sql(query, engine, params={"n": 5}).values.tolist() == [[False, 2], [True, 3]]

"""A value of each type, which must come back as it went in."""

import datetime as dt
import uuid
from decimal import Decimal

VALUES = {
    "bool": True,
    "int2": -7,
    "int4": 2**31 - 1,
    "int8": -(2**63),
    "float4": 1.5,
    "float8": 0.1,
    "numeric(12, 3)": Decimal("-12345.670"),
    "text": 'it\'s \\ "é"\t\n☃',
    "varchar(10)": "short",
    "char(3)": "abc",
    "bytea": b"\x00\xff\\",
    "uuid": uuid.UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    "date": dt.date(1999, 12, 31),
    "time": dt.time(23, 59, 59, 999999),
    "timestamp": dt.datetime(2024, 2, 29, 1, 2, 3, 4),
    "timestamptz": dt.datetime(2024, 6, 1, 12, tzinfo=dt.timezone(dt.timedelta(hours=2))),
    "interval": dt.timedelta(days=-3, seconds=5, microseconds=7),
    "int4[]": [1, None, 3],
    "text[]": ["a,b", "", None, 'q"{}'],
}
ROW = tuple(VALUES.values())
NULLS = (None,) * len(ROW)
CREATE = "CREATE TABLE samples ({})".format(", ".join(f"c{n} {t}" for n, t in enumerate(VALUES)))
SELECT = "SELECT * FROM samples ORDER BY c0"

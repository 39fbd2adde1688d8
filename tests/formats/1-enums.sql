-- What the folder `1-enums` holds. Version 0.1.0 wrote it, with a restart at the mark and kill -9 at the end.
CREATE TYPE size AS ENUM ('small', 'l');
CREATE TABLE stock (
    z size PRIMARY KEY, fits size[] DEFAULT '{small,l}', n int CHECK (n > 0 OR z = 'small')
) WITH (RETAIN HISTORY FOR '36500 days');
INSERT INTO stock (z, n) VALUES ('small', 1), ('l', 3);
CREATE VIEW big AS SELECT z FROM stock WHERE z >= 'l';
ALTER TYPE size RENAME VALUE 'small' TO 's';
ALTER TYPE size ADD VALUE 'm' BEFORE 'l';
ALTER TYPE size ADD VALUE 'xl';
INSERT INTO stock VALUES ('m', '{m}', 2), ('xl', NULL, 4);

-- An enum after each other kind of value in a key. `=` is the byte that led an enum there.
CREATE TABLE wide (
    a bool, b int8, c float8, d numeric, e text, f bytea, g date, h timestamp, i interval, j uuid, k jsonb, l size[], z size,
    PRIMARY KEY (a, b, c, d, e, f, g, h, i, j, k, l, z)
);
INSERT INTO wide SELECT true, 61 * sign, 61 * sign, 60.6 * sign, '=!', '\x003d01', '2000-03-02', '2000-01-01 00:00:00.000061', '61 us',
    '3d3d3d3d-3d3d-3d3d-3d3d-3d3d3d3d3d3d', '{"=": [-60, "=", true, null, []]}', '{{s,NULL},{l,m}}', z
FROM unnest(enum_range(NULL::size)) z, generate_series(-1, 1) sign;

CREATE TABLE orders (id int, z size REFERENCES stock ON DELETE CASCADE, UNIQUE (z, id));
INSERT INTO orders VALUES (1, 's'), (2, 'l'), (3, 'l');
ALTER TABLE orders ADD box size DEFAULT 'm';
CREATE TABLE shelves (z size PRIMARY KEY) PARTITION BY RANGE (z);
CREATE TABLE low PARTITION OF shelves FOR VALUES FROM (MINVALUE) TO ('l');
CREATE TABLE high PARTITION OF shelves FOR VALUES FROM ('l') TO (MAXVALUE);
INSERT INTO shelves VALUES ('xl'); TRUNCATE shelves; INSERT INTO shelves VALUES ('s'), ('l');

CREATE MATERIALIZED VIEW counts WITH (RETAIN HISTORY FOR '36500 days') AS SELECT z, count(*) FROM orders WHERE z <> 'm' GROUP BY z;
CREATE MATERIALIZED VIEW words AS SELECT z::text AS word, ROW(z, fits) AS pair, rank() OVER (ORDER BY z) FROM stock WHERE z IN ('s', 'l', 'xl');
CREATE VIEW largest AS SELECT max(z) AS z FROM orders; CREATE INDEX ON largest (z);

-- A plan that reads a version of a table with a column of a type that has been dropped since.
CREATE TYPE gone AS ENUM ('x');
CREATE TABLE leftovers (k int, g gone); INSERT INTO leftovers VALUES (1, 'x');
CREATE MATERIALIZED VIEW kept AS SELECT k FROM leftovers;
DROP TYPE gone CASCADE;

CREATE TABLE earlier AS SELECT (extract(epoch FROM mz_now()) * 1e6)::int8 AS time;
-- restart
UPDATE stock SET n = 30 WHERE z = 'l'; DELETE FROM stock WHERE z = 'xl'; INSERT INTO orders VALUES (4, 's');
SELECT (SELECT count(*) FROM counts), (SELECT count(*) FROM words), (SELECT count(*) FROM kept);

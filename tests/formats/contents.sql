-- What each data folder here holds, beside a PostgreSQL source `s` and the connections `kafka` and `registry`.
CREATE ROLE readers; CREATE USER ann PASSWORD 'sesame' IN ROLE readers VALID UNTIL 'infinity';
ALTER ROLE ann SET TimeZone = 'Asia/Tokyo';
CREATE SCHEMA shop; COMMENT ON SCHEMA shop IS 'the shop'; GRANT USAGE ON SCHEMA shop TO readers;
ALTER DEFAULT PRIVILEGES IN SCHEMA shop GRANT SELECT ON TABLES TO readers;
CREATE CLUSTER side (WORKERS = 1);
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE SEQUENCE tickets START 100;
CREATE TABLE shop.people (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE CHECK (name <> ''), mood mood DEFAULT 'glad',
    boss int REFERENCES shop.people, gone int, shout text GENERATED ALWAYS AS (upper(name)) STORED
) WITH (RETAIN HISTORY FOR '1h');
INSERT INTO shop.people (name, boss) VALUES ('ada', NULL), ('bo', 1), ('cy', 2);
CREATE MATERIALIZED VIEW shop.chain IN CLUSTER side AS WITH RECURSIVE c (id, depth) AS (
    SELECT id, 0 FROM shop.people WHERE boss IS NULL UNION SELECT p.id, depth + 1 FROM c JOIN shop.people p ON p.boss = c.id
) SELECT name, depth, lag(name) OVER (ORDER BY depth) FROM c JOIN shop.people USING (id);
ALTER TABLE shop.people DROP gone, ADD age int DEFAULT 30;
CREATE VIEW moods AS SELECT mood, count(*), max(name) FROM shop.people GROUP BY mood;
CREATE INDEX by_mood ON moods (mood); GRANT SELECT (mood) ON moods TO ann;
CREATE REPLACEMENT MATERIALIZED VIEW shop.next FOR shop.chain AS SELECT name, 0 AS depth, name AS lag FROM shop.people;
CREATE MUTUALLY RECURSIVE MATERIALIZED VIEWS
    evens (n int) AS (SELECT 0 UNION SELECT n + 1 FROM odds WHERE n < 4), odds (n int) AS (SELECT n + 1 FROM evens WHERE n < 4);
CREATE TABLE kinds AS SELECT true AS a, 1::int2 AS b, 9223372036854775807 AS c, 0.5::float8 AS d, 1.50 AS e, 'é'::char(2) AS f,
    '\x00'::bytea AS g, date '2024-02-29' AS h, time '01:02' AS i, timestamptz '2024-01-01 00:00+01' AS j, interval '1 mon' AS k,
    'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid AS l, '[ 1]'::json AS m, '{"a": [1.0]}'::jsonb AS n, '{{1},{NULL}}'::int[] AS o;
CREATE TABLE events (k int) PARTITION BY RANGE (k);
CREATE TABLE low PARTITION OF events FOR VALUES FROM (MINVALUE) TO (10); CREATE TABLE rest PARTITION OF events DEFAULT;
CREATE MATERIALIZED VIEW failing AS SELECT 6 / k FROM events;
INSERT INTO events VALUES (0), (3), (20);
CREATE STAGE inbox URL = 'file:///inbox/'; COPY INTO events FROM @inbox;
CREATE SECRET key AS 'k';
CREATE CONNECTION aws TO AWS (ACCESS KEY ID 'k', SECRET ACCESS KEY SECRET key, ENDPOINT 'http://127.0.0.1:1');
CREATE STAGE bucket URL = 's3://bucket/' CONNECTION = aws;
CREATE SOURCE numbers FROM LOAD GENERATOR COUNTER (TICK INTERVAL '1ms', UP TO 3); CREATE TABLE counted FROM SOURCE numbers;
CREATE TABLE replica FROM SOURCE s (REFERENCE upstream);
CREATE SOURCE topic FROM KAFKA CONNECTION kafka (TOPIC 'in'); CREATE TABLE records (v int) FROM SOURCE topic FORMAT JSON;
CREATE SINK drain FROM shop.chain INTO KAFKA CONNECTION kafka (TOPIC 'out') KEY (name) FORMAT JSON ENVELOPE UPSERT;
SELECT nextval('tickets');
CREATE DATABASE other;

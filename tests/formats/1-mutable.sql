-- What the folder `1-mutable` holds. Only format 1 accepted these keys, and gave these results.
CREATE TABLE scores (id int, score int);
INSERT INTO scores VALUES (1, 30), (2, 10), (3, 20);
CREATE MATERIALIZED VIEW lists AS SELECT array_agg(id) AS ids, array_agg(score) AS scores FROM scores;
CREATE MATERIALIZED VIEW pairs AS SELECT unnest(ids) AS id, unnest(scores) AS score FROM lists;

CREATE TABLE days (id int, ts timestamptz) PARTITION BY LIST ((ts::date));
CREATE TABLE day1 PARTITION OF days FOR VALUES IN ('2024-01-01');
CREATE TABLE day2 PARTITION OF days FOR VALUES IN ('2024-01-02') PARTITION BY HASH (id);
CREATE TABLE day2_all PARTITION OF day2 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE MATERIALIZED VIEW in_day1 AS SELECT id FROM day1;
INSERT INTO days VALUES (1, '2024-01-01 23:00+00'), (2, '2024-01-01 22:00+00'), (3, '2024-01-02 01:00+00');

CREATE TABLE notes (id int, ts timestamptz, span interval, spelled text GENERATED ALWAYS AS (span::text) STORED);
INSERT INTO notes VALUES (1, '2024-01-01 23:00+00', '1 day');
CREATE INDEX notes_by_day ON notes ((ts::date));

SET TimeZone = 'Asia/Tokyo';
-- It stays in `day1`, and the next row goes to `day2`.
DELETE FROM days WHERE id = 2;
INSERT INTO days VALUES (4, '2024-01-01 21:00+00');
CREATE UNIQUE INDEX one_note_a_day ON notes ((ts::date));

-- In UTC, its row has no partition.
CREATE TABLE eastern (ts timestamptz) PARTITION BY LIST ((ts::date));
CREATE TABLE eastern2 PARTITION OF eastern FOR VALUES IN ('2024-01-02');
INSERT INTO eastern VALUES ('2024-01-01 23:00+00');
CREATE USER ann; ALTER ROLE ann SET TimeZone = 'Asia/Tokyo';

SELECT (SELECT count(*) FROM pairs), (SELECT count(*) FROM in_day1);

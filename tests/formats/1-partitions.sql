-- What the folder `1-partitions` holds. Version 0.1.0 wrote it, with a restart at the mark and kill -9 at the end.
CREATE TABLE kinds (kind text PRIMARY KEY);
INSERT INTO kinds VALUES ('a'), ('b');
CREATE TABLE root (k int, kind text REFERENCES kinds ON DELETE CASCADE, gone int, PRIMARY KEY (k, kind))
    PARTITION BY RANGE (k) WITH (RETAIN HISTORY FOR '36500 days');
CREATE TABLE middle PARTITION OF root FOR VALUES FROM (0) TO (10) PARTITION BY LIST (kind) WITH (RETAIN HISTORY FOR '36500 days');
CREATE TABLE leaf_a PARTITION OF middle FOR VALUES IN ('a');
CREATE TABLE leaf_b PARTITION OF middle DEFAULT;
CREATE TABLE dropped PARTITION OF root FOR VALUES FROM (20) TO (30);
CREATE TABLE bare PARTITION OF root FOR VALUES FROM (30) TO (40) PARTITION BY HASH (k);
CREATE TABLE turned (gone int, kind text, k int, PRIMARY KEY (k, kind));
INSERT INTO turned VALUES (0, 'a', 11);
ALTER TABLE root ATTACH PARTITION turned FOR VALUES FROM (10) TO (20);
INSERT INTO root VALUES (1, 'a'), (2, 'b'), (3, 'b'), (21, 'a');
CREATE MATERIALIZED VIEW sums AS SELECT kind, sum(k) FROM root GROUP BY kind;
CREATE MATERIALIZED VIEW middling AS SELECT count(*) FROM middle;
ALTER TABLE root DROP gone, ADD note text DEFAULT 'old';
CREATE TABLE notes (k int, kind text, FOREIGN KEY (k, kind) REFERENCES root);
INSERT INTO notes VALUES (11, 'a');
CREATE TABLE earlier AS SELECT (extract(epoch FROM mz_now()) * 1000000)::bigint AS time;
-- restart
UPDATE root SET k = 12, note = 'moved' WHERE k = 2;
DELETE FROM leaf_b WHERE k = 3;
ALTER TABLE root DETACH PARTITION dropped; DROP TABLE dropped;
INSERT INTO leaf_b VALUES (4, 'b', 'new');

-- What the folder `1-indexes` holds. Version 0.1.0 wrote it.
CREATE TABLE t (k int PRIMARY KEY, n int);
INSERT INTO t VALUES (0, 0), (1, 1), (2, 2), (3, 3);
CREATE MATERIALIZED VIEW m AS SELECT k % 2 AS odd, sum(n) AS total FROM t GROUP BY 1;
CREATE INDEX by_n ON t (n DESC);
CREATE INDEX failing ON t ((6 / n));
CREATE INDEX of_view ON m (total);

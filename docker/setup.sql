-- For psql. A second run changes nothing.
\set ON_ERROR_STOP on
\getenv cluster_secret FRESHET_CLUSTER_SECRET
\getenv upstream_password UPSTREAM_PASSWORD

BEGIN;
CREATE SECRET IF NOT EXISTS workers AS :'cluster_secret';
CREATE CLUSTER IF NOT EXISTS remote (ADDRESSES = ('worker1:7000', 'worker2:7000'), SECRET = workers);
CREATE SECRET IF NOT EXISTS upstream AS :'upstream_password';
CREATE CONNECTION IF NOT EXISTS upstream TO POSTGRES (
    HOST 'upstream', PORT 5432, USER 'postgres', DATABASE 'postgres', PASSWORD SECRET upstream
);
CREATE SOURCE IF NOT EXISTS shop FROM POSTGRES CONNECTION upstream (PUBLICATION 'live');
CREATE TABLE IF NOT EXISTS orders FROM SOURCE shop;
CREATE MATERIALIZED VIEW IF NOT EXISTS totals IN CLUSTER remote AS
SELECT customer, sum(amount) FROM orders GROUP BY customer;
COMMIT;

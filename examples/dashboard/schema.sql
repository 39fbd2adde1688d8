CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    product text NOT NULL,
    region text NOT NULL,
    amount numeric(10, 2) NOT NULL CHECK (amount > 0),
    at timestamptz NOT NULL DEFAULT now()
);

-- An order leaves this view when it is a minute old, without any write.
CREATE VIEW recent_orders AS SELECT * FROM orders WHERE at > now() - interval '1 minute';

-- One view has all the panels, so the page never shows them at different moments.
CREATE MATERIALIZED VIEW dashboard (panel, label, amount) AS
    SELECT 'Last minute, by region', region, sum(amount) FROM recent_orders GROUP BY region
    UNION ALL
    (SELECT 'Best products of all time', product, sum(amount)
     FROM orders GROUP BY product ORDER BY 3 DESC LIMIT 5);

-- cache.py has created the connection `pg`.
CREATE SOURCE shop FROM POSTGRES CONNECTION pg (PUBLICATION 'cache');
CREATE TABLES FROM SOURCE shop;

-- The cache's keys and values. No code has to know which write changes which entry.
CREATE MATERIALIZED VIEW product_pages AS
SELECT products.id,
       jsonb_build_object('name', name, 'price', price, 'reviews', count(stars), 'stars', round(avg(stars), 1))::text AS page
FROM products LEFT JOIN reviews ON product = products.id
GROUP BY products.id, name, price;

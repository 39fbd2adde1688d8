CREATE TABLE orders (id serial PRIMARY KEY, customer text, amount numeric);
INSERT INTO orders (customer, amount) VALUES ('Ada', 10), ('Bo', 5), ('Ada', 2.5);
CREATE PUBLICATION live FOR TABLE orders;

-- The application's own database.
CREATE TABLE products (id int PRIMARY KEY, name text NOT NULL, price numeric(10, 2) NOT NULL);
CREATE TABLE reviews (id serial PRIMARY KEY, product int REFERENCES products ON DELETE CASCADE, stars int NOT NULL);
INSERT INTO products VALUES (1, 'Kettle', 35), (2, 'Teapot', 28);
INSERT INTO reviews (product, stars) VALUES (1, 5), (1, 4);

CREATE PUBLICATION cache FOR TABLE products, reviews;

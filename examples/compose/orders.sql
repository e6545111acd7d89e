CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    item text NOT NULL,
    total numeric(10, 2) NOT NULL
);
INSERT INTO orders (item, total) VALUES ('kettle', 39.90), ('teapot', 24.50);

CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(20) NOT NULL DEFAULT 'x', shelf VARCHAR(20));
INSERT INTO items VALUES (1, 'lamp', 'north');

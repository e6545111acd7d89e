CREATE TABLE items_1 (id INT PRIMARY KEY, name VARCHAR(20) NOT NULL DEFAULT 'x', shelf VARCHAR(20));
INSERT INTO items_1 VALUES (1, 'lamp', 'north');
CREATE TABLE items_2 (id INT PRIMARY KEY, name VARCHAR(20) NOT NULL DEFAULT 'x', shelf VARCHAR(20));
INSERT INTO items_2 VALUES (1, 'lamp', 'north');

INSERT INTO items_2 VALUES (2, 'desk', 'south'), (3, 'sofa', NULL), (4, 'rug', ' ');
UPDATE items_2 SET name = 'light', shelf = 'south' WHERE id = 1;
UPDATE items_2 SET id = 20 WHERE id = 2;
DELETE FROM items_2 WHERE id = 1;
INSERT INTO items_1 VALUES (2, 'desk', 'south'), (3, 'sofa', NULL), (4, 'rug', ' ');
UPDATE items_1 SET name = 'light', shelf = 'south' WHERE id = 1;
UPDATE items_1 SET id = 20 WHERE id = 2;
DELETE FROM items_1 WHERE id = 1;

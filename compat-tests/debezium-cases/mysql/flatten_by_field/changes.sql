INSERT INTO items VALUES (2, 'desk', 'south'), (3, 'sofa', NULL), (4, 'rug', ' ');
UPDATE items SET name = 'light', shelf = 'south' WHERE id = 1;
UPDATE items SET id = 20 WHERE id = 2;
DELETE FROM items WHERE id = 1;
INSERT INTO kept VALUES (2, 'desk', 'south'), (3, 'sofa', NULL), (4, 'rug', ' ');
UPDATE kept SET name = 'light', shelf = 'south' WHERE id = 1;
UPDATE kept SET id = 20 WHERE id = 2;
DELETE FROM kept WHERE id = 1;

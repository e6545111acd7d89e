INSERT INTO events VALUES (2, 'OrderEvent', NULL, 'text', NULL, 2, NULL, NULL), (3, 'OrderEvent', 8, '  ', NULL, 2, 'n', 0), (4, 'OrderEvent', 8, NULL, NULL, 2, 'n', 0);
UPDATE events SET eid = 5 WHERE eid = 1;
INSERT INTO events VALUES (6, 'other', 9, 'x', NULL, 3, NULL, NULL);

INSERT INTO outbox VALUES (1, 'order', 'k', '{"s": "é", "i": 1, "l": 3000000000, "d": 1.5, "e": 1e21, "b": true, "n": null, "o": {"x": [], "y": {}}}');
INSERT INTO outbox VALUES (2, 'order', 'k', '');
INSERT INTO outbox VALUES (3, 'order', 'k', 'plain');
INSERT INTO outbox VALUES (99, 'order', NULL, NULL);

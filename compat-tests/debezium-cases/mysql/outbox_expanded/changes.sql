INSERT INTO outbox VALUES (1, 'order', 'k', '{"s": "é", "i": 1, "l": 3000000000, "d": 1.5, "e": 1e21, "b": true, "n": null, "o": {"x": [], "y": {}}}');
INSERT INTO outbox VALUES (2, 'order', 'k', '{"tags": ["a", null, "b"], "grid": [[1], [2, 3]], "lines": [{"q": 1}, {"q": 2}]}');
INSERT INTO outbox VALUES (3, 'order', 'k', '{"lines": [{"q": 1, "note": null}, {"q": 2, "note": "x"}]}');
INSERT INTO outbox VALUES (4, 'order', 'k', '{"mixed": [1, "a"]}');
INSERT INTO outbox VALUES (5, 'order', 'k', '{"widths": [1, 2.5]}');
INSERT INTO outbox VALUES (6, 'order', 'k', 'not json');
INSERT INTO outbox VALUES (7, 'order', 'k', '{"broken": ');
INSERT INTO outbox VALUES (8, 'order', 'k', '42');
INSERT INTO outbox VALUES (99, 'order', NULL, NULL);

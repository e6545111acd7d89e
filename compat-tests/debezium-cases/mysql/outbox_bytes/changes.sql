INSERT INTO outbox VALUES (1, 'order', 'k', 'raw "bytes"');
INSERT INTO outbox VALUES (2, 'order', 'k', '');
INSERT INTO outbox VALUES (99, 'order', NULL, NULL);

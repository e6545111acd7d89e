CREATE TABLE events (eid BIGINT PRIMARY KEY, kind VARCHAR(20) NOT NULL, owner INT, body TEXT, at DATETIME(3), v INT NOT NULL, note VARCHAR(20), total DECIMAL(5,2));
INSERT INTO events VALUES (1, 'OrderEvent', 7, '{"a": 1}', '2024-02-29 13:14:15.120', 1, 'first', 1.5);

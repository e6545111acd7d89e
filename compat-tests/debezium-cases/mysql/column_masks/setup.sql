CREATE TABLE people (id INT, email VARCHAR(40), old VARCHAR(200), sha1 TEXT, md5 CHAR(10), sha512 TEXT, pin INT, mood ENUM('up', 'down'), doc JSON, bio VARCHAR(20), short CHAR(2), photo BLOB, n INT, secret VARCHAR(10), PRIMARY KEY (id, email));
INSERT INTO people VALUES (1, 'a@example.com', 'é😀\0', 'é😀', 'a', '', 1234, 'up', '12345', 'abc😀def', 'ab', x'00010203040506', 1234567, 's');

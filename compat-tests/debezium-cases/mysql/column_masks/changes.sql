INSERT INTO people VALUES (101, 'a@example.com', 'é😀\0', 'é😀', 'a', '', 1234, 'up', '12345', 'abc😀def', 'ab', x'00010203040506', 1234567, 's');
UPDATE people SET email = 'b@example.com' WHERE id = 1;
DELETE FROM people WHERE id = 101;

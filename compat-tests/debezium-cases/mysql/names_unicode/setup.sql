CREATE TABLE `2024 sales-é` (`1st id` INT PRIMARY KEY, `a.b_c` INT, `größe` INT, `ж` INT);
INSERT INTO `2024 sales-é` VALUES (1, 2, 3, 4);

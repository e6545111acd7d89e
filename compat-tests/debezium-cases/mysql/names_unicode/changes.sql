UPDATE `2024 sales-é` SET `1st id` = 2;

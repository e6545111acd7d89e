//! A small shop whose orders keep changing.

use std::convert::Infallible;
use std::time::Duration;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use rand::random_range;

pub(super) const TABLES: [&str; 3] = ["customers", "products", "orders"];
const PAUSE_MS: std::ops::Range<u64> = 200..1200;

const OPENING: &str = "
CREATE DATABASE app;
USE app;
CREATE TABLE customers (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(80) NOT NULL, country CHAR(2) NOT NULL);
CREATE TABLE products (
    id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(80) NOT NULL, price DECIMAL(8, 2) NOT NULL, stock INT NOT NULL);
CREATE TABLE orders (
    id BIGINT AUTO_INCREMENT PRIMARY KEY, customer_id INT NOT NULL, product_id INT NOT NULL, country CHAR(2) NOT NULL,
    total DECIMAL(10, 2) NOT NULL, status ENUM('placed', 'paid', 'shipped') NOT NULL DEFAULT 'placed',
    placed_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP);
INSERT INTO customers VALUES (1, 'Ada Okafor', 'NG'), (2, 'Jörg Weiß', 'DE'), (3, 'Mei Tanaka', 'JP');
INSERT INTO products VALUES (1, 'Kettle', 54.90, 500), (2, 'Teapot', 38.50, 500), (3, 'Sencha, 100 g', 7.25, 500);
INSERT INTO orders (customer_id, product_id, country, total) VALUES (2, 1, 'DE', 109.80)";
const ADVANCE: &str = "UPDATE orders SET status = IF(status = 'placed', 'paid', 'shipped') \
                       WHERE status <> 'shipped' ORDER BY id LIMIT 1";
const CANCEL: &str = "DELETE FROM orders WHERE status = 'placed' ORDER BY id DESC LIMIT 1";

/// Creates the database `app`, and the user `cdc`, who may capture it. `password` has only letters and digits.
pub(super) async fn open(root: &mut Conn, password: &str) -> mysql_async::Result<()> {
    // MariaDB lets root in from the loopback address, where the machine's other users could log in too.
    root.query_drop(format!(
        "DROP USER IF EXISTS root@'127.0.0.1', root@'::1';
         CREATE USER cdc@'127.0.0.1' IDENTIFIED BY '{password}';
         GRANT SELECT, LOCK TABLES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc@'127.0.0.1'"
    ))
    .await?;
    root.query_drop(OPENING).await
}

pub(super) async fn trade(root: &mut Conn) -> mysql_async::Result<Infallible> {
    loop {
        tokio::time::sleep(Duration::from_millis(random_range(PAUSE_MS))).await;
        match random_range(0..9) {
            0..3 => root.query_drop(order()).await?,
            3..8 => root.query_drop(ADVANCE).await?,
            _ => root.query_drop(CANCEL).await?,
        }
    }
}

fn order() -> String {
    let (customer, product, quantity) = (random_range(1..=3), random_range(1..=3), random_range(1..=4));
    format!(
        "BEGIN;
         INSERT INTO orders (customer_id, product_id, country, total) SELECT c.id, p.id, c.country, p.price * {quantity}
             FROM customers c, products p WHERE c.id = {customer} AND p.id = {product};
         UPDATE products SET stock = IF(stock < {quantity}, 500, stock) - {quantity} WHERE id = {product};
         COMMIT"
    )
}

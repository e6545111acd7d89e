"""A small shop whose orders keep changing."""

import random

from harness import Database

TABLES = ("customers", "products", "orders")

_SCHEMA = """
CREATE TABLE customers (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(80) NOT NULL, country CHAR(2) NOT NULL);
CREATE TABLE products (
    id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(80) NOT NULL, price DECIMAL(8, 2) NOT NULL, stock INT NOT NULL);
CREATE TABLE orders (
    id BIGINT AUTO_INCREMENT PRIMARY KEY, customer_id INT NOT NULL, product_id INT NOT NULL,
    total DECIMAL(10, 2) NOT NULL, status ENUM('placed', 'paid', 'shipped') NOT NULL DEFAULT 'placed',
    placed_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP)
"""
_CUSTOMERS = [(1, "Ada Okafor", "NG"), (2, "Jörg Weiß", "DE"), (3, "Mei Tanaka", "JP")]
_PRODUCTS = [(1, "Kettle", "34.90", 500), (2, "Teapot", "18.50", 500), (3, "Sencha, 100 g", "7.25", 500)]


class Shop:
    def __init__(self, database: Database) -> None:
        self._database = database
        database.execute(_SCHEMA)
        database.insert("customers", _CUSTOMERS)
        database.insert("products", _PRODUCTS)
        self._place_order()

    def trade(self) -> None:
        """Commits one transaction."""
        random.choices([self._place_order, self._advance_order, self._cancel_order], weights=[3, 5, 1])[0]()

    def _place_order(self) -> None:
        customer, product, quantity = random.choice(_CUSTOMERS)[0], random.choice(_PRODUCTS)[0], random.randint(1, 4)
        self._database.execute(
            f"""BEGIN;
            INSERT INTO orders (customer_id, product_id, total)
                SELECT {customer}, id, price * {quantity} FROM products WHERE id = {product};
            UPDATE products SET stock = IF(stock < {quantity}, 500, stock) - {quantity} WHERE id = {product};
            COMMIT"""
        )

    def _advance_order(self) -> None:
        self._database.execute(
            "UPDATE orders SET status = IF(status = 'placed', 'paid', 'shipped')"
            " WHERE status <> 'shipped' ORDER BY id LIMIT 1"
        )

    def _cancel_order(self) -> None:
        self._database.execute("DELETE FROM orders WHERE status = 'placed' ORDER BY id DESC LIMIT 1")

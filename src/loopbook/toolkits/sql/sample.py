"""Generates the sample database, a small shop, deterministically."""

from collections.abc import Iterator
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from random import Random

import apsw

SCHEMA = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, country TEXT NOT NULL);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, price INTEGER NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers (id),
    product_id INTEGER NOT NULL REFERENCES products (id),
    quantity INTEGER NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('paid', 'refunded', 'pending')),
    ordered_on TEXT NOT NULL
);
"""
COUNTRIES = ("Germany", "Japan", "Brazil", "Germany", "Canada", "Germany", "Japan")
PRODUCT_PRICES = {"Keyboard": 80, "Mouse": 25, "Monitor": 240, "Webcam": 60, "Headset": 95, "Dock": 150}
CUSTOMER_COUNT = 40
ORDER_COUNT = 500


def write_database(directory: Path) -> None:
    """Create `shop.db` in `directory`."""
    customers = [(id, f"Customer {id}", COUNTRIES[id % len(COUNTRIES)]) for id in range(1, CUSTOMER_COUNT + 1)]
    with closing(apsw.Connection(str(directory / "shop.db"))) as connection, connection:
        connection.execute(SCHEMA)
        connection.executemany("INSERT INTO customers VALUES (?, ?, ?)", customers)
        connection.executemany("INSERT INTO products VALUES (NULL, ?, ?)", PRODUCT_PRICES.items())
        connection.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?)", _generate_orders())


def _generate_orders() -> Iterator[tuple[int | str, ...]]:
    random = Random(1).random  # the only method whose sequence is stable across Python versions
    for order_id in range(1, ORDER_COUNT + 1):
        customer_id = 1 + int(random() ** 2 * CUSTOMER_COUNT)
        product_id = 1 + int(random() * len(PRODUCT_PRICES))
        quantity = 1 + int(random() * 3)
        ordered_on = date(2026, 1, 1) + timedelta(days=order_id * 0.72)
        yield order_id, customer_id, product_id, quantity, _choose_status(order_id), str(ordered_on)


def _choose_status(order_id: int) -> str:
    if order_id % 20 == 0:
        return "refunded"
    return "pending" if order_id > 490 else "paid"

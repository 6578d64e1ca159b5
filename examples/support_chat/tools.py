"""The agent's tools. A SQLite file replaces the shop's order and payment systems."""

import os
import sqlite3
from contextlib import closing

from loopbook import RETRY, ToolContext, ToolError, tool

ORDER_TOTAL_CENTS = 5_000
SCHEMA = "CREATE TABLE IF NOT EXISTS refunds (call_key TEXT, tenant TEXT, user TEXT, order_id INTEGER, cents INTEGER)"


def execute_sql(statement: str, *parameters: object) -> list[tuple]:
    path = os.environ.get("SHOP_DATABASE", "shop.db")
    with closing(sqlite3.connect(path, timeout=30, autocommit=True)) as connection:
        connection.execute(SCHEMA)
        return connection.execute(statement, parameters).fetchall()


@tool(effect="read")
def get_order(order_id: int, context: ToolContext) -> dict[str, int]:
    """Look up one of the customer's orders."""
    query = "SELECT coalesce(sum(cents), 0) FROM refunds WHERE tenant = ? AND user = ? AND order_id = ?"
    [(refunded_cents,)] = execute_sql(query, context.metadata["tenant"], context.metadata["user"], order_id)
    return {"total_cents": ORDER_TOTAL_CENTS, "refunded_cents": refunded_cents}


def find_refund(context: ToolContext) -> object:
    """After a crash during `refund`, return its result if it took effect, or else `RETRY`."""
    rows = execute_sql("SELECT cents FROM refunds WHERE call_key = ?", context.key)
    return f"Refunded {rows[0][0]} cents." if rows else RETRY


@tool(approval=True, approval_timeout=86_400, reconcile=find_refund)
def refund(order_id: int, cents: int, context: ToolContext) -> str:
    """Refund all or part of one of the customer's orders."""
    order = get_order(order_id, context)
    refundable_cents = order["total_cents"] - order["refunded_cents"]
    if not 0 < cents <= refundable_cents:
        raise ToolError(f"cents must be from 1 to {refundable_cents}, not {cents}.")
    row = (context.key, context.metadata["tenant"], context.metadata["user"], order_id, cents)
    execute_sql("INSERT INTO refunds VALUES (?, ?, ?, ?, ?)", *row)
    return f"Refunded {cents} cents."

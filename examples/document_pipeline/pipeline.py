"""Extracts a record from each invoice in a directory, stores the records, waits for a sign-off, and summarizes.

loopbook run pipeline.py:process_invoices '{"directory": "invoices", "database": "ledger.db"}' --id january
loopbook emit january signed-off
loopbook resume january
"""

import asyncio
import datetime
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from loopbook import Agent, StepFailed, WorkflowContext, tool, workflow


class Invoice(BaseModel):
    vendor: str
    date: datetime.date
    total: Decimal


extractor = Agent(name="extractor", system="Extract the invoice's vendor, date and total.", output=Invoice)
writer = Agent(name="writer", system="Summarize these figures in two sentences.")


@tool(effect="read")
def list_documents(directory: str) -> list[str]:
    return sorted(str(path) for path in Path(directory).glob("*.txt"))


@tool(effect="read")
def read_document(path: str) -> str:
    return Path(path).read_text(encoding="utf-8")


def store_invoices(database: str, invoices: list[Invoice]) -> int:
    """It has no declared effect, so it is a write, and is never repeated without a decision."""
    rows = [(invoice.vendor, invoice.date.isoformat(), str(invoice.total)) for invoice in invoices]
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS invoices (vendor TEXT, date TEXT, total TEXT)")
        return connection.executemany("INSERT INTO invoices VALUES (?, ?, ?)", rows).rowcount


@workflow(concurrency=16)
async def process_invoices(flow: WorkflowContext, directory: str, database: str) -> str:
    async def extract_invoice(path: str) -> Invoice | None:
        try:
            text = await flow.step(f"read:{path}", read_document, path)
            return await flow.run_agent(f"extract:{path}", extractor, text)
        except StepFailed:
            return None

    paths = await flow.step("list", list_documents, directory)
    invoices = [invoice for invoice in await asyncio.gather(*map(extract_invoice, paths)) if invoice]
    row_count = await flow.step("store", store_invoices, database, invoices)
    await flow.wait_for_event("signed-off", timeout=7 * 86_400)
    total = sum(invoice.total for invoice in invoices)
    figures = f"Stored invoices: {row_count}. Their total: {total}. Unreadable documents: {len(paths) - row_count}."
    return await flow.run_agent("summarize", writer, figures)

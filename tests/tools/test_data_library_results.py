"""Results from real data libraries. Importing them is slow."""

import json
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from loopbook.tools.results import serialize_result

pytestmark = pytest.mark.slow
LONG_TEXT = "x" * 88
NANOSECOND_TIME = "2027-01-08T01:02:03.123456789"


def convert_result(value):
    return json.loads(serialize_result(value)[0])


@pytest.mark.parametrize(
    ("module_name", "constructor"), [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "table")]
)
def test_table_keeps_every_cell(module_name, constructor):
    columns = {"id": list(range(200)), "text": [LONG_TEXT, None] * 100, "price": [Decimal("1.10")] * 200}
    table = getattr(pytest.importorskip(module_name), constructor)(columns | {"day": [date(2027, 1, 8)] * 200})
    expected = [
        {"id": index, "text": columns["text"][index], "price": "1.10", "day": "2027-01-08"} for index in range(200)
    ]

    class Report(BaseModel):
        table: object

    assert convert_result(table) == expected
    assert convert_result(Report(table=table)) == {"table": expected}
    assert convert_result(table["id"]) == columns["id"]


def test_pandas_labels_and_missing_values():
    import pandas

    frame = pandas.DataFrame({"city": ["a", "a"], "count": [1, 2], "ratio": [0.5, None]})
    assert convert_result(frame.groupby("city")["count"].sum()) == [{"city": "a", "count": 3}]
    assert convert_result(frame[1:]) == [{"index": 1, "city": "a", "count": 2, "ratio": None}]
    assert convert_result(frame[["count", "count"]]) == {"columns": ["count", "count"], "rows": [[1, 1], [2, 2]]}
    assert convert_result(frame[:0]) == {"columns": ["city", "count", "ratio"], "rows": []}
    assert convert_result(pandas.to_datetime([NANOSECOND_TIME, None])) == [NANOSECOND_TIME, None]


def test_numpy_and_polars_keep_types_and_nanoseconds():
    import numpy
    import polars

    times = numpy.array([NANOSECOND_TIME, "NaT"], "datetime64[ns]")
    assert convert_result(times) == convert_result(polars.Series(times)) == [NANOSECOND_TIME, None]
    assert convert_result(numpy.arange(2000)) == list(range(2000))
    assert serialize_result({numpy.int64(1): [numpy.True_, numpy.float32(0.5)]})[0] == '{"1": [true, 0.5]}'
    assert convert_result(numpy.array([(1, "a")], [("id", "i4"), ("name", "U1")])) == [{"id": 1, "name": "a"}]


def test_sqlalchemy_rows_and_objects():
    from sqlalchemy import ForeignKey, create_engine, select
    from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, Session, mapped_column, relationship

    class Base(DeclarativeBase): ...

    class Customer(MappedAsDataclass, Base):
        __tablename__ = "customers"
        id: Mapped[int] = mapped_column(primary_key=True)
        password: Mapped[str] = mapped_column(repr=False)
        orders = relationship("Order", back_populates="customer")

    class Order(Base):
        __tablename__ = "orders"
        id: Mapped[int] = mapped_column(primary_key=True)
        customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"))
        customer = relationship(Customer, back_populates="orders")

    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        customer = Customer(1, "SECRET")
        order = Order(id=2, customer=customer)
        session.add(order)
        session.commit()
        assert convert_result(order) == {"id": 2, "customer_id": 1}
        assert customer.orders[0].customer is customer
        assert convert_result(customer) == {"id": 1, "orders": [{"id": 2, "customer_id": 1}]}
        assert convert_result(session.execute(select(Order.id))) == [{"id": 2}]
        assert convert_result(session.execute(select(Order.id)).mappings().all()) == [{"id": 2}]
        session.commit()
    assert convert_result(order) == {"id": 2, "customer_id": "<not loaded>"}
    engine.dispose()

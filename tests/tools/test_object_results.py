import json
import math
from collections import namedtuple
from types import SimpleNamespace
from typing import Any

import pytest
from pydantic import BaseModel, Field

from loopbook import Media
from loopbook.tools.results import serialize_result


def convert_result(value):
    return json.loads(serialize_result(value)[0])


def test_credential_columns_are_masked():
    orm = pytest.importorskip("sqlalchemy.orm")

    class Base(orm.DeclarativeBase):
        pass

    class User(Base):
        __tablename__ = "users"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        password_hash: orm.Mapped[str]

    assert convert_result([User(id=1, password_hash="pbkdf2$abc")]) == [{"id": 1, "password_hash": "[hidden]"}]


@pytest.mark.parametrize(
    "name", ["hashed_password", "apiKey", "refresh_token", "token_digest", "totp_secret", "pw_hash"]
)
def test_credential_attribute_is_masked(name):
    assert convert_result(SimpleNamespace(**{name: "abc"})) == {name: "[hidden]"}


def test_similar_names_are_not_masked():
    fields = dict.fromkeys(["author", "zip_code", "key", "passenger", "secretary", "design", "next_page_token"], "abc")
    fields |= {"has_password": True, "input_tokens": 5, "api_key": None}
    assert convert_result(SimpleNamespace(**fields)) == fields


def test_pydantic_model_keeps_non_finite_floats_and_colliding_keys():
    class Reading(BaseModel):
        value: float = Field(serialization_alias="Value")
        samples: list[Any]
        labels: dict[Any, str]

    reading = Reading(value=math.nan, samples=[-math.inf, None], labels={1: "number", "1": "text"})
    expected = {"Value": "NaN", "samples": ["-Infinity", None], "labels": [["1", "number"], ["1", "text"]]}
    assert convert_result(reading) == expected


def test_nested_media_beside_top_level_media_is_attached():
    chart = Media(b"chart", "image/png")
    photo = Media(b"photo", "image/png")
    assert serialize_result(["See:", {"chart": chart}, photo]) == ('See:\n{"chart": "[attachment 2]"}', (photo, chart))


def test_named_tuple_with_a_media_field_keeps_its_names():
    chart = Media(b"chart", "image/png")
    report = namedtuple("Report", "total chart")(7, chart)
    assert serialize_result(report) == ('{"total": 7, "chart": "[attachment 1]"}', (chart,))

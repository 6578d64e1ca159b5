import pytest

from loopbook import UsageError
from loopbook.core.forms import describe_form, parse_answer

SIZE = {"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]}
TOPPINGS = {"type": "array", "items": {"enum": ["ham", "egg"]}, "maxItems": 2}
ORDER = {
    "properties": {"size": SIZE, "count": {"type": "integer", "default": 1}, "toppings": TOPPINGS},
    "required": ["size", "count"],
}


def build_form(**field):
    return {"properties": {"value": field}, "required": ["value"]}


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        ({}, " Yes ", {}),
        ({}, "no", None),
        (build_form(type="string"), "007", {"value": "007"}),
        (build_form(type="string"), '{"a": 1}', {"value": '{"a": 1}'}),
        (build_form(type="boolean"), "no", {"value": False}),
        (build_form(type="number"), "2.5", {"value": 2.5}),
        (build_form(**TOPPINGS), "ham, egg", {"value": ["ham", "egg"]}),
        (build_form(type="string", minLength="x", pattern="(a+)+$", **{"$ref": "#/none"}), "b", {"value": "b"}),
        (ORDER, '{"size": "s", "toppings": null}', {"size": "s", "count": 1}),
        (ORDER, '{"size": "l", "count": "3"}', {"size": "l", "count": 3}),
    ],
)
def test_answer_is_converted_to_the_types_of_the_form(schema, text, expected):
    assert parse_answer(schema, text) == expected


@pytest.mark.parametrize(
    ("schema", "text", "message"),
    [
        ({}, "please do not", "Answer yes"),
        (build_form(type="integer"), "2.5", "not of type 'integer'"),
        (build_form(type="number"), "NaN", "not of type 'number'"),
        (build_form(), '{"value": {"a": 1}}', "single value"),
        (ORDER, "small", "not a JSON object"),
        (ORDER, "{}", "lacks size"),
        (ORDER, '{"size": "m"}', "not one of the choices"),
        (ORDER, '{"size": "s", "sauce": "hot"}', "no field 'sauce'"),
    ],
)
def test_invalid_answer_names_the_cause(schema, text, message):
    with pytest.raises(UsageError, match=message):
        parse_answer(schema, text)


def test_description_lists_choices_defaults_and_optional_fields():
    assert describe_form(ORDER).splitlines()[1:] == [
        "  size (one of s = Small | l = Large)",
        "  count (integer, default 1)",
        "  toppings (any of ham | egg, optional)",
    ]

from typing import TYPE_CHECKING, Annotated, NotRequired, Optional, ReadOnly, TypedDict, Unpack

import pytest

from loopbook import RunContext, ToolError
from loopbook.tools.definition import as_tool

if TYPE_CHECKING:
    from decimal import Context as Resources

    import loopbook
    from loopbook import ToolContext

type AppContext = ToolContext[Resources]


def use_bare(context: ToolContext): ...
def use_subscripted(context: ToolContext[Resources]): ...
def use_unknown_resources(context: RunContext[Resources]): ...
def use_string(context: "ToolContext[int]"): ...  # noqa: UP037
def use_qualified(context: loopbook.ToolContext): ...
def use_union(context: ToolContext | None = None): ...
def use_optional(context: Optional[ToolContext] = None): ...  # noqa: UP045
def use_annotated(context: Annotated[ToolContext, "text"]): ...
def use_alias(context: AppContext): ...


@pytest.mark.parametrize("function", [value for name, value in dict(globals()).items() if name.startswith("use_")])
def test_context_is_recognized_under_type_checking(function):
    built_tool = as_tool(function)
    assert built_tool.declaration.schema["properties"] == {}
    assert built_tool.bind({}, "the context").keywords == {"context": "the context"}


class Filters[Value](TypedDict):
    city: ReadOnly[Annotated[str, "A city."]]
    limit: "NotRequired[int]"  # noqa: UP037
    values: NotRequired[list[Value]]


def test_unpacked_keys_are_parameters():
    def search(query: str, **filters: Unpack[Filters[int]]):
        """Search.

        Keyword Args:
            limit: The row count.
        """

    built_tool = as_tool(search)
    schema = built_tool.declaration.schema
    assert schema["required"] == ["query", "city"]
    assert schema["properties"]["city"]["description"] == "A city."
    assert schema["properties"]["limit"] == {"type": "integer", "description": "The row count."}
    assert schema["properties"]["values"]["items"] == {"type": "integer"}
    assert built_tool.validate('{"query": "a", "city": "b"}') == {"query": "a", "city": "b"}
    with pytest.raises(ToolError, match="city is required"):
        built_tool.validate('{"query": "a"}')


def declare_with_docstring(section):
    def pay(amount: int, fee: int, context: RunContext): ...

    pay.__doc__ = f"Pay.\n\n{section}"
    return as_tool(pay).declaration


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    amount - in cents",
        "Args:\n    amount (int) -- in cents\n    context: Hidden.",
        "Args:\n    - `amount`: in cents",
        "Args:\n    fee, amount:\n        in cents",
        "Parameters\n----------\nfee, amount : int\n    in cents",
        ":param int amount: in cents\n:type amount: int",
    ],
)
def test_entry_describes_its_parameter(section):
    declaration = declare_with_docstring(section)
    assert declaration.schema["properties"]["amount"]["description"] == "in cents"
    assert declaration.description == "Pay."


@pytest.mark.parametrize("entry", ["All amounts are in cents.", "amuont: in cents", "**options: in cents"])
def test_other_entries_stay_in_the_description(entry):
    declaration = declare_with_docstring(f"Args:\n    fee: The fee.\n    {entry}")
    assert declaration.description == f"Pay.\n\nArgs:\n    {entry}"
    assert declaration.schema["properties"]["fee"]["description"] == "The fee."

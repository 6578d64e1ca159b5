"""Typed output: the model gives its answer through a tool, which works beside other tools everywhere."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec

from ..core.messages import FINAL_ANSWER_TOOL_NAME as FINAL_ANSWER_TOOL_NAME
from ..core.messages import Declaration
from ..errors import ToolError
from .definition import Tool, ToolOptions
from .partial_parser import PartialParser
from .repair import CODE_FENCE, repair_json
from .schema import Validator


class TypedOutput:
    def __init__(self, output_type: Any) -> None:
        self.output_type = output_type
        self.type_name = output_type.__name__ if isinstance(output_type, type) else repr(output_type)
        self._validator = Validator(FINAL_ANSWER_TOOL_NAME, {"answer": output_type})
        schema = self._validator.schema
        # An object's fields serve as the tool's parameters; anything else needs a wrapper.
        reference = schema["properties"]["answer"].get("$ref", "")
        definitions = dict(schema.get("$defs", {}))
        answer_schema = definitions.pop(reference.rpartition("/")[2], {})
        self._is_unwrapped = "properties" in answer_schema and f"'{reference}'" not in repr(
            [answer_schema, definitions]
        )
        if self._is_unwrapped:
            schema = answer_schema | ({"$defs": definitions} if definitions else {})
        declaration = Declaration(FINAL_ANSWER_TOOL_NAME, "Give your final answer. This ends the task.", schema, "read")
        self.tool = Tool(
            declaration,
            self._validate,
            lambda arguments, _: lambda: arguments["json"],
            ToolOptions("read"),
            final=True,
            validates_types=True,
        )

    @cached_property
    def partial_parser(self) -> PartialParser:
        return PartialParser(self.output_type, self._is_unwrapped)

    def _validate(self, arguments: str) -> dict[str, Any]:
        self._parse_arguments(arguments)
        return {"json": arguments.strip() or "{}"}

    def _parse_arguments(self, text: str) -> Any:
        return self._parse_value(text.strip() or "{}") if self._is_unwrapped else self._validator(text)["answer"]

    def _parse_value(self, text: str) -> Any:
        try:
            msgspec.json.decode(text, type=msgspec.Raw)  # some text that is not JSON becomes so in the wrapper
        except (ValueError, RecursionError) as error:
            raise ToolError(f"The answer is not valid JSON ({error}). Fix it and call again.") from None
        return self._validator(f'{{"answer":{text}}}', is_wrapped=True)["answer"]

    def parse(self, text: str) -> Any:
        """The answer, from the tool's arguments or from a reply that is nothing but the JSON."""
        text = fenced[1] if (fenced := CODE_FENCE.fullmatch(text.strip())) else text
        try:
            return self._parse_verbatim(text)
        except ToolError:
            for candidate in self._list_repairs(text):
                with suppress(ToolError):
                    return self._parse_arguments(candidate)
            raise

    def _parse_verbatim(self, text: str) -> Any:
        try:
            return self._parse_arguments(text)
        except ToolError:
            if self._is_unwrapped:
                raise
            return self._parse_value(text)

    def _list_repairs(self, text: str) -> list[str]:
        try:
            value = msgspec.json.decode(text)
        except ValueError, RecursionError:
            return []
        if not value or value == "null":  # an empty reply is not an object with every field left out
            return []
        candidates = [text] if self._is_unwrapped else [text, f'{{"answer":{text}}}']
        schema = self.tool.declaration.schema
        return [repaired for candidate in candidates if (repaired := repair_json(candidate, schema))]

    def find_validation_error(self, text: str) -> str | None:
        if not text.strip():  # not an object with every field left out
            return f"Give your answer by calling {FINAL_ANSWER_TOOL_NAME}."
        try:
            self.parse(text)
        except ToolError as error:
            detail = f" {error}" if text.lstrip().startswith(("{", "[", "```")) else ""
            return f"Give your answer by calling {FINAL_ANSWER_TOOL_NAME}.{detail}"
        return None

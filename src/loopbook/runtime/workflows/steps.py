"""Converts between a Python function's values and the JSON that the journal stores for it."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from ..._internal.signatures import get_signature, resolve_annotation
from ...core.messages import has_surrogates
from ...errors import UsageError
from ...tools.context import ToolContext
from ...tools.definition import Arguments, Tool, as_tool, get_tool_name, tool
from ...tools.json_text import COMPACT_ENCODER, encode_input, encode_json, matches_json
from ...tools.parameters import read_parameters
from ...tools.results import MAX_RESULT_CHARS
from ...tools.schema import unwrap_function
from .parsing import build_parser, can_read_own_aliases, has_union_of_bytes_and_str, has_validators
from .values import has_masked_secret, sort_sets

MAX_CACHED_FUNCTIONS = 1_024
_JSON_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


class ResultCodec:
    """A result is always read back from its JSON, so the first attempt and a replay see equal values."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._name = name
        annotation = get_signature(function).return_annotation
        if annotation is inspect.Signature.empty or inspect.isclass(function):
            annotation = function if inspect.isclass(function) else Any
        parameter = inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
        try:
            result_type = resolve_annotation(parameter, getattr(unwrap_function(function), "__globals__", {}))
            self._is_none = result_type in (None, type(None))
            self._adapter: TypeAdapter[tuple[Any]] = TypeAdapter(tuple[result_type], config=_JSON_CONFIG)  # type: ignore[valid-type, arg-type]
        except (NameError, PydanticUserError) as error:
            raise UsageError(f"The return type of {name} cannot be stored as JSON: {error}") from None
        if has_union_of_bytes_and_str(self._adapter.core_schema):
            raise UsageError(
                f"The return type of {name} has both bytes and str, which JSON cannot tell apart. Use one."
            )
        self._uses_aliases = can_read_own_aliases(self._adapter.core_schema)
        self._has_validators = has_validators(self._adapter.core_schema)
        self._parse = build_parser(result_type, _JSON_CONFIG, self._uses_aliases)

    def build_schema(self) -> dict[str, Any] | None:
        """Return the JSON Schema of the result, or None if its type has none."""
        try:
            schema = self._adapter.json_schema(mode="serialization", by_alias=self._uses_aliases)
        except PydanticUserError:
            return None
        return {**schema["prefixItems"][0], "$defs": schema.get("$defs", {})}

    def encode(self, value: object) -> str:
        """Return the JSON of `value`, for `verify`. Raises `TypeError` if it cannot be stored."""
        try:
            text = encode_json(self._dump_value(value), COMPACT_ENCODER)
        except (TypeError, ValueError) as error:
            raise self._create_type_error(error) from None
        if has_surrogates(text):
            raise self._create_type_error("it has a lone surrogate")
        if len(text) > MAX_RESULT_CHARS:
            raise TypeError(
                f"{self._name} has run, but the JSON of its result exceeds {MAX_RESULT_CHARS:,} characters."
            )
        if has_masked_secret(value, text):
            raise TypeError(
                f"{self._name} has run, but its result has a secret, which the journal would replace by a mask. "
                "Pass secrets as `resources`."
            )
        return text

    def verify(self, text: str) -> str:
        """Return `text`, or raise `TypeError` if it cannot be read back as the annotated type.

        It is separate from `encode` so that the caller can release the value before this builds a copy of it.
        """
        try:
            value = self._parse(text)
            if self._has_validators and not matches_json(self._dump_value(value), COMPACT_ENCODER, text):
                self._check_validation_is_idempotent(value)
        except ValueError as error:
            raise self._create_type_error(error) from None
        return text

    def _check_validation_is_idempotent(self, value: object) -> None:
        """A validator may normalize a value once. The order of a set is no change."""
        text = self.encode(value)
        revalidated = self._parse(text)
        if self.encode(revalidated) != text and _dump_sorted(revalidated) != _dump_sorted(value):
            raise ValueError("a validator changes the value each time that it is read back from JSON")

    def _dump_value(self, value: object) -> object:
        [json_value] = self._adapter.dump_python(
            (value,), mode="json", round_trip=True, by_alias=self._uses_aliases, warnings=False
        )
        return json_value

    def _create_type_error(self, cause: object) -> TypeError:
        return TypeError(f"{self._name} has run, but its result does not fit its return type: {cause}")

    def decode(self, text: str) -> Any:
        """`resolve`, `complete` and `reconcile` store a string as it is, and not as JSON."""
        if self._is_none:
            return None
        with suppress(ValueError, RecursionError):
            return self._parse(text)
        try:
            return self._adapter.validate_python((text,))[0]
        except ValidationError:
            raise UsageError(
                f"The recorded result of {self._name}, {text!r:.200}, does not fit its return type."
            ) from None


class ArgumentCodec:
    """Binds the arguments of a call to the parameters that are not filled in by loopbook."""

    def __init__(self, parameters: Sequence[inspect.Parameter], name: str) -> None:
        self._signature = inspect.Signature(parameters)
        self._name = name
        self._variadic_keyword = _find_parameter(parameters, inspect.Parameter.VAR_KEYWORD)

    def encode(self, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[Arguments, str]:
        """Return copies of the arguments by name, and their JSON.

        A step that mutated the originals would not do so on replay. Defaults are left out, so that a new parameter
        changes nothing.
        """
        try:
            bound = self._bind_arguments(args, kwargs)
        except TypeError as error:
            raise UsageError(f"Invalid arguments for {self._name}: {error}.") from None
        try:
            arguments = {name: deepcopy(value) for name, value in bound.items()}
            ordered = {name: sort_sets(value) for name, value in arguments.items()}
            return arguments, encode_input(ordered, f"The arguments of {self._name}", _dump_arguments)
        except (TypeError, PydanticSerializationError) as error:
            raise UsageError(
                f"Invalid arguments for {self._name}: {error}. "
                "They must be convertible to JSON; pass clients as `resources`."
            ) from None

    def _bind_arguments(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Arguments:
        """The items of `**kwargs` become arguments of their own, as in a model's call."""
        arguments: Arguments = self._signature.bind(*args, **kwargs).arguments
        extra_arguments: Arguments = arguments.pop(self._variadic_keyword, {})
        for name in extra_arguments:
            if name in self._signature.parameters and name != self._variadic_keyword:
                raise TypeError(f"the keyword {name!r} is also the name of a positional parameter")
        return arguments | extra_arguments


def _dump_sorted(value: object) -> bytes:
    return to_json(sort_sets(value), bytes_mode="base64", serialize_unknown=True)


def _dump_arguments(arguments: object) -> bytes:
    return to_json(arguments, bytes_mode="base64", inf_nan_mode="strings")


def _find_parameter(parameters: Iterable[inspect.Parameter], kind: object) -> str:
    """Return the name of the parameter of that kind, or an empty string."""
    return next((parameter.name for parameter in parameters if parameter.kind is kind), "")


class StepFunction:
    """A function that is ready to be called as a step."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if isinstance(function, partial):
            raise UsageError("Pass a step's arguments to `step`, and not through `partial`, so that they are recorded.")
        if get_tool_name(function) == "<lambda>":
            function = tool(name="lambda")(function)
        self._tool = as_tool(function)
        name = self._tool.name
        parameters = read_parameters(function, name, needs_types=False)
        self._defaults = parameters.collect_defaults()
        all_parameters = get_signature(function).parameters.values()
        self._arguments = ArgumentCodec(
            [parameter for parameter in all_parameters if parameter.name not in parameters.context_names], name
        )
        self._variadic_positional = _find_parameter(all_parameters, inspect.Parameter.VAR_POSITIONAL)
        self._keyword_names = [item.name for item in all_parameters if item.kind is item.POSITIONAL_OR_KEYWORD]
        self.results = ResultCodec(function, name)

    def bind_call(self, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[Tool, str]:
        """Return the tool and the JSON of one call. The tool gets the caller's values, unless a person edits them."""
        arguments, text = self._arguments.encode(args, kwargs)

        def validate(current_text: str) -> Arguments:
            return self._defaults | arguments if current_text == text else self._tool.validate(current_text)

        return replace(self._tool, validate=validate, bind=self._bind, is_workflow_step=True), text

    def _bind(self, arguments: Arguments, context: ToolContext) -> Callable[[], object]:
        function = self._tool.bind(arguments, context)
        if self._variadic_positional in arguments:
            assert isinstance(function, partial)
            keywords = dict(function.keywords)
            leading_values = [keywords.pop(name) for name in self._keyword_names]
            variadic_values = keywords.pop(self._variadic_positional)
            function = partial(function.func, *function.args, *leading_values, *variadic_values, **keywords)
        return partial(self._call, function)

    def _call(self, function: Callable[[], object]) -> object:
        value = function()
        if inspect.isawaitable(value):
            return self._encode_when_done(value)
        text = self.results.encode(value)
        del value
        return self.results.verify(text)

    async def _encode_when_done(self, awaitable: Any) -> str:
        return self.results.verify(self.results.encode(await awaitable))


get_step_function = lru_cache(MAX_CACHED_FUNCTIONS)(StepFunction)

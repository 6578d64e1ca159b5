"""Ready-made agents. Each module has a function `build`, whose keyword-only parameters are its `--set` settings."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from .._internal.redaction import SETTING_PLACEHOLDER, redact_setting
from .._internal.signatures import get_signature, resolve_annotation
from ..agent import Agent
from ..errors import UsageError

NAMES = ("code", "logs", "oncall", "research", "sql")

_INJECTED_PARAMETERS = ("model", "journal")  # these are not settings


def build(name: str, settings: Mapping[str, str], **injected: object) -> Agent[Any]:
    """Build the ready-made agent `name`, as `build_from_settings` does."""
    module = import_module(f"{__name__}.{name}")
    return build_from_settings(module.build, name, settings, **injected)


def build_from_settings(
    factory: Callable[..., Agent[Any]], name: str, settings: Mapping[str, str], **injected: object
) -> Agent[Any]:
    """Call `factory` with `settings`, each converted to the type of its parameter. `name` is for error messages.

    `factory` also receives the `model` and `journal` in `injected`, if it has those parameters.
    """
    arguments: dict[str, Any] = {}
    setting_parameters: dict[str, inspect.Parameter] = {}
    for key, parameter in get_signature(factory).parameters.items():
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        if key not in _INJECTED_PARAMETERS:
            setting_parameters[key] = parameter
        elif injected.get(key) or parameter.default is parameter.empty:
            arguments[key] = injected.get(key) or None

    for key, text in settings.items():
        if key not in setting_parameters:
            raise UsageError(f"{name} has no setting {key!r}. Its settings: {', '.join(setting_parameters) or 'none'}.")
        arguments[key] = _convert_setting(key, text, _get_parameter_type(factory, setting_parameters[key]))
    for key, parameter in setting_parameters.items():
        if parameter.default is parameter.empty and key not in arguments:
            raise UsageError(f"{name} needs --set {key}=...")
    return factory(**arguments)


def redact_settings(settings: Mapping[str, str]) -> dict[str, str]:
    """Return `settings` for storage in the journal, with `SETTING_PLACEHOLDER` in place of each secret."""
    return {key: redact_setting(key, value) for key, value in settings.items()}


def list_redacted_settings(settings: Mapping[str, str]) -> list[str]:
    return [key for key, value in settings.items() if SETTING_PLACEHOLDER in value]


def _convert_setting(key: str, text: str, annotation: Any) -> object:
    from pydantic import TypeAdapter, ValidationError

    adapter = TypeAdapter[Any](annotation, config={"arbitrary_types_allowed": True})
    try:
        return adapter.validate_python(text)
    except ValidationError as error:
        with suppress(ValidationError):  # a list or a mapping is written as JSON
            return adapter.validate_json(text)
        raise UsageError(f"--set {key}: {error.errors()[0]['msg']}.") from None


def _get_parameter_type(factory: Callable[..., object], parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return type(parameter.default) if isinstance(parameter.default, int | float) else str
    return resolve_annotation(parameter, vars(sys.modules[factory.__module__]))

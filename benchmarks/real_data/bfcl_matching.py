"""BFCL's rules for matching calls to Python functions. A list of accepted values has "" if the value is optional."""

import re

PYTHON_TYPES = {
    "string": str,
    "any": str,
    "integer": int,
    "float": float,
    "boolean": bool,
    "array": list,
    "tuple": list,
    "dict": dict,
}

type Call = tuple[str, dict]


def convert_name(name: str) -> str:
    """Tool names cannot contain dots."""
    return name.replace(".", "_")


def match_calls(calls: list[Call], expected_calls: list[dict], functions: list[dict]) -> bool:
    """Each expected call takes the first remaining call that matches it, and no call may remain."""
    schemas = {function["name"]: function["parameters"] for function in functions}
    remaining_calls = list(calls)
    for expected_call in expected_calls:
        [(name, accepted_arguments)] = expected_call.items()
        for index, (called_name, arguments) in enumerate(remaining_calls):
            if called_name == convert_name(name) and _match_arguments(arguments, accepted_arguments, schemas[name]):
                del remaining_calls[index]
                break
        else:
            return False
    return not remaining_calls


def _match_arguments(arguments: dict, accepted_arguments: dict[str, list], schema: dict) -> bool:
    fields = schema["properties"]
    if not set(schema["required"]) <= arguments.keys() <= fields.keys():
        return False
    return _match_keys(arguments, accepted_arguments) and all(
        _match_value(value, accepted_arguments[name], fields[name]) for name, value in arguments.items()
    )


def _match_keys(mapping: dict, accepted_mapping: dict[str, list]) -> bool:
    required_keys = {key for key, accepted_values in accepted_mapping.items() if "" not in accepted_values}
    return required_keys <= mapping.keys() <= accepted_mapping.keys()


def _match_value(value: object, accepted_values: list, field: dict) -> bool:
    declared_type = PYTHON_TYPES[field["type"]]
    if declared_type is float and type(value) is int:
        value = float(value)
    answer_type = _get_answer_type(accepted_values) or declared_type
    if type(value) not in (declared_type, answer_type):
        return False
    item_type = PYTHON_TYPES[field["items"]["type"]] if declared_type is list else None
    if item_type and type(value) is list and not any(_match_types(value, item_type, item) for item in accepted_values):
        return False
    if answer_type is not declared_type:  # for example, the name of a variable in place of a list
        return value in accepted_values
    if declared_type is dict:
        return any(_match_dictionary(value, accepted) for accepted in accepted_values if accepted != "")
    if item_type is dict:
        return any(
            len(value) == len(accepted) and all(map(_match_dictionary, value, accepted, strict=True))
            for accepted in accepted_values
        )
    if declared_type is list:
        return _normalize_items(value) in map(_normalize_items, accepted_values)
    return _normalize_value(value) in _normalize_items(accepted_values)


def _match_types(items: list, item_type: type, accepted: object) -> bool:
    if not isinstance(accepted, list):
        return True
    return all(type(item) in (item_type, _get_answer_type(accepted)) for item in items)


def _match_dictionary(mapping: dict, accepted_mapping: dict[str, list]) -> bool:
    return _match_keys(mapping, accepted_mapping) and all(
        _normalize_value(value) in _normalize_items(accepted_mapping[key]) for key, value in mapping.items()
    )


def _get_answer_type(accepted_values: list) -> type | None:
    return next((type(value) for value in accepted_values if value != ""), None)


def _normalize_items(values: list) -> list:
    return list(map(_normalize_value, values))


def _normalize_value(value: object) -> object:
    """Strings match regardless of case, spaces, the kind of quote, and the characters ,./-_*^."""
    if not isinstance(value, str):
        return value
    return re.sub(r"[-,./_*^ ]", "", value).replace("'", '"').lower()

"""Masks the credentials among the fields of an object that a tool returned."""

import re
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from numbers import Number

from .._internal.redaction import PLACEHOLDER

# Narrower than `is_credential_name`, which is for headers and also matches `author`, `zip_code` and `sort_key`.
_SECRET_NAME = r"""(?x)
    pass_?(?:word|phrase|code|hash) | passwd
    | (?:^|_)(?:pw|pwd|pwhash|secrets?|credentials?)(?:_|$)
    | (?:^|_)(?:
        pass | salt | jwt | cookies? | otp | totp | cvv | cvc | pin | session_data
        | (?<!page_)(?<!next_)(?:api|access|auth|refresh)?tokens? | (?:recovery|backup|reset|verification)_codes?
        | (?:api|access|secret|private|auth|app|license|signing|encryption|session|ssh|otp|totp)_?keys?
    )(?:_(?:hash|hashed|digest|encrypted|ciphertext))?$
"""


def mask_secret_fields(fields: Mapping[str, object]) -> dict[str, object]:
    """Return `fields` with PLACEHOLDER for each value that has a credential's name and could be one."""
    return {name: PLACEHOLDER if _is_secret(name, value) else value for name, value in fields.items()}


def _is_secret(name: str, value: object) -> bool:
    """`has_password`, `password_changed_at` and `input_tokens` only describe a secret, as their types show."""
    return not (value is None or isinstance(value, Number | date)) and _is_secret_name(name)


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    snake_case_name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(re.search(_SECRET_NAME, snake_case_name))

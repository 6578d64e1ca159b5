"""Recognizes stored credentials, by their shape or by the name of their column."""

import re

from ..._internal.redaction import redact_secrets
from ...tools.secret_fields import mask_secret_fields

MAX_INSPECTED_CHARS = 200

_CREDENTIAL_SHAPE = re.compile(
    r"""(?x) (?=\S{6,}\Z) (?![a-zA-Z]+[_-]\d\d?\Z) (?:  # not Stage_1
        (?=.*[a-z]) (?=.*[A-Z]) (?=.*\d)            # Welcome1, Xy7_kQ2
      | .*[a-zA-Z0-9] (?:[!#$^*]|[@=](?!.*\.\w))    # a symbol, except in an e-mail address or a URL
      | .*(?:[A-Z]+[a-z]{1,2}){3} [A-Z]             # case that changes more often than in camelCase
      | .*(?:\d[a-zA-Z]+){2} \d                     # alternating digits and letters, as in a hash
      | .*(?i:[b-df-hj-np-tv-xz]{7})                # more consecutive consonants than in a word
      | (?i:change_?me|changeit|letmein|qwerty|passw[o0]r[dt])\d*\Z
    )"""
)


def has_credential_shape(value: str) -> bool:
    return bool(_CREDENTIAL_SHAPE.match(value[:MAX_INSPECTED_CHARS])) or redact_secrets(value) != value


def is_credential(column: str, value: str) -> bool:
    name = column.strip('"')
    return mask_secret_fields({name: value})[name] != value or has_credential_shape(value)

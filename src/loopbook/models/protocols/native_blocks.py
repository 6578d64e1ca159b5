"""Stores a reply's provider-specific blocks, so that they can be sent back in the history.

A reply's `native` field holds its blocks as received, minus the data in the protocol-neutral fields: calls have no
name or arguments, and a string that equals the entire text or the entire reasoning is null. This reduced form is
called the skeleton. It ensures that nothing is stored twice.
"""

from base64 import b64encode
from typing import Any

import msgspec
from msgspec import Raw

from .base import Json, encode

# Google's placeholder signature, for calls that its model did not sign.
SKIP_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()


def pack_blocks(skeleton: object) -> Raw:
    return Raw(encode(skeleton))


def unpack_blocks(native: Raw) -> Any:
    return msgspec.json.decode(native)


def strip_text(block: Json, key: str, full_text: str) -> Json:
    """Replace `block[key]` with None if it equals `full_text`."""
    if full_text and block.get(key) == full_text:
        return block | {key: None}
    return block


def restore_text(block: Json, key: str, full_text: str) -> Json:
    """Invert `strip_text`."""
    if key in block and block[key] is None:
        return block | {key: full_text}
    return block

"""Keeps media out of a turn while a protocol encodes it, because that copies each value several times."""

import os
import re
from base64 import b64encode

from msgspec.structs import replace

from ..core.messages import Message
from ..core.sink import MediaPart

# A placeholder is this prefix and an index. Both have a multiple of 3 bytes, so each has its own base64 characters.
_PREFIX = os.urandom(18)  # random, so that no text contains it
_INDEX_BYTES = 3
_PLACEHOLDER_PATTERN = re.compile(b"(%b....)" % re.escape(b64encode(_PREFIX)))


class MediaPlaceholders:
    def __init__(self) -> None:
        self._parts_by_placeholder: dict[bytes, MediaPart] = {}  # the keys are in base64

    def replace_media(self, message: Message, seq: int) -> Message:
        """Return `message`, which event `seq` stores, with a placeholder for the data of each of its media."""
        media = (replace(item, data=self._add_part(seq, item.data)) if item.data else item for item in message.media)
        return replace(message, media=tuple(media))

    def split_turn(self, data: bytes) -> list[bytes | MediaPart]:
        """Return the bytes of the encoded turn `data` between its placeholders, and the media in place of those."""
        if not self._parts_by_placeholder:
            return [data]
        return [self._parts_by_placeholder.get(piece, piece) for piece in _PLACEHOLDER_PATTERN.split(data)]

    def _add_part(self, seq: int, media_data: bytes) -> bytes:
        placeholder = _PREFIX + len(self._parts_by_placeholder).to_bytes(_INDEX_BYTES)
        self._parts_by_placeholder[b64encode(placeholder)] = MediaPart(seq, media_data)
        return placeholder

"""Converts between `Media` and the inline forms of the protocols. The server never fetches a URL for a client."""

import base64

from ..core.messages import Media
from .refusals import Refusal


def parse_media(data: bytes | str, media_type: str, name: str = "") -> Media:
    """Return the attachment with `data`, which is bytes or Base64 text."""
    try:
        return Media(base64.b64decode(data, validate=True) if isinstance(data, str) else data, media_type, name)
    except ValueError as error:
        raise Refusal(400, f"Invalid attachment: {error}") from None


def parse_data_url(url: str, media_type: str, name: str) -> Media:
    header, _, data = url.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        raise Refusal(400, "The url of an attachment must be a Base64 data URL.")
    return parse_media(data, media_type, name)


def encode_base64(media: Media) -> str:
    return base64.b64encode(media.data).decode()


def format_data_url(media: Media) -> str:
    return f"data:{media.type};base64,{encode_base64(media)}"

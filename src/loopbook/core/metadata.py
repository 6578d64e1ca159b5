"""The labels of a run, such as its tenant."""

from collections.abc import Mapping

from ..errors import UsageError, check_argument_type

MAX_METADATA_ENTRIES = 64
MAX_METADATA_CHARS = 500


def validate_metadata(metadata: Mapping[str, str] | None) -> dict[str, str]:
    """Return a copy of `metadata`. Raises `UsageError` unless its keys and values are short, printable strings."""
    if metadata is None:
        return {}
    check_argument_type(metadata, Mapping, "metadata", "a dict of strings")
    if len(metadata) > MAX_METADATA_ENTRIES:
        raise UsageError(f"metadata may have at most {MAX_METADATA_ENTRIES} entries, not {len(metadata):,}.")
    for key, value in metadata.items():
        if not (_is_label(key) and key and _is_label(value)):
            raise UsageError(
                f"The keys and values of metadata must be printable strings of at most {MAX_METADATA_CHARS} "
                f"characters, and a key cannot be empty. Got {key!r:.60}: {value!r:.60}."
            )
    return dict(metadata)


def _is_label(text: object) -> bool:
    return isinstance(text, str) and text.isprintable() and len(text) <= MAX_METADATA_CHARS

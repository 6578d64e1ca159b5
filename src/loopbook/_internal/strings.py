"""Builds long strings."""

from collections.abc import Iterable


def concatenate_slices(text_slices: Iterable[str]) -> str:
    """CPython extends the result in place, whereas `join` would hold all slices too."""
    text = ""
    for text_slice in text_slices:
        text += text_slice
    return text

"""Folds case, so that a substring test can rule out a match of a case-insensitive pattern."""

# The only characters outside ASCII that match an ASCII letter: two Turkish Is, the long s and the Kelvin sign.
_ASCII_EQUIVALENTS = {"\u0130": "i", "\u0131": "i", "\u017f": "s", "\u212a": "k"}


def fold_case(text: str, *, ascii_only: bool = False) -> str:
    """With `ascii_only`, other characters become `?`, which is several times faster than folding them."""
    if text.isascii():
        return text.lower()
    for character, letter in _ASCII_EQUIVALENTS.items():
        text = text.replace(character, letter)
    return text.encode("ascii", "replace").lower().decode() if ascii_only else text.casefold()

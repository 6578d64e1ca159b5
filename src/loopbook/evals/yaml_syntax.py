"""Parses YAML text into nodes, with libyaml if PyYAML was built with it."""

from contextlib import suppress

import yaml
from yaml.composer import Composer


def compose_documents(text: str) -> list[yaml.Node]:
    """Return the root node of each document, or raise `yaml.YAMLError` or `RecursionError`."""
    if yaml.__with_libyaml__ and "\ufeff" not in text:  # libyaml takes a byte order mark for indentation
        # PyYAML's own parser is ten times slower, but it accepts more, such as the surrogate pairs that JSON
        # encoders write, and its error messages quote the line.
        with suppress(yaml.YAMLError, UnicodeError):
            return _compose_with_libyaml(text)
    return list(yaml.compose_all(text, yaml.BaseLoader))


def _compose_with_libyaml(text: str) -> list[yaml.Node]:
    class Loader(Composer, yaml.CBaseLoader):
        """The composer of `CBaseLoader` recurses in C with no limit, so deep nesting would crash the process."""

        def __init__(self, stream: str) -> None:
            yaml.CBaseLoader.__init__(self, stream)
            Composer.__init__(self)

    return list(yaml.compose_all(text, Loader))

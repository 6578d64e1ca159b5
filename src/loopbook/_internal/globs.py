"""Translates globs to regular expressions with git's semantics.

pathspec does the translation. The code around it corrects the cases in which pathspec differs from git: a rule also
matches the descendants of a path, `***` is not `**`, and bracket expressions lack POSIX classes and escapes.
"""

import regex

# No file name contains NUL. As the last segment of both the glob and the path, it prevents matches of descendants.
_END_SEGMENT = "/\0"
_BRACKET_PLACEHOLDER = "\0B"
_ESCAPE_OR_BRACKET = regex.compile(r"\\.|(\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]\\])*+\])", regex.DOTALL)
_BRACKET_MEMBER = regex.compile(r"\[:\w+:\]|\\?(.)(?:-\\?(.))?", regex.DOTALL)
_GLOBSTAR = regex.compile(r"(?<![^/])\*{2,}(?![^/])")


def translate_glob(glob: str, *, directory_only: bool = False) -> str | None:
    """Return a regular expression for the results of `encode_path`, or None if `glob` is malformed.

    `glob` is anchored at the start of the path. Prefix it with `**/` to match at any depth.
    """
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    if "\0" in glob:
        return None
    brackets: list[str] = []

    def extract_bracket(match: regex.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        brackets.append(_translate_bracket(match[1]))
        return _BRACKET_PLACEHOLDER

    glob = _GLOBSTAR.sub("**", _ESCAPE_OR_BRACKET.sub(extract_bracket, glob))
    if glob.rpartition("/")[2] == "**":
        glob += "/*"  # `a/**` does not match `a` itself
    try:
        source, _ = GitIgnoreSpecPattern.pattern_to_regex("/" + encode_path(glob, is_directory=directory_only))
    except ValueError:
        return None
    if source is None:
        return None
    for bracket in brackets:
        source = source.replace(_BRACKET_PLACEHOLDER, bracket, 1)
    return source


def find_required_text(glob: str) -> str:
    """Return the longest lowercase ASCII text, without a slash, that each path matching `glob` contains."""
    literals: list[str] = regex.findall(r"[A-Za-z0-9_.~#@-]+", _ESCAPE_OR_BRACKET.sub("*", glob))
    return max(literals, key=len, default="").lower()


def encode_path(path: str, *, is_directory: bool = False) -> str:
    """Return the relative POSIX `path` in the form that the results of `translate_glob` match."""
    return f"{path}{_END_SEGMENT}/" if is_directory else path + _END_SEGMENT


def _translate_bracket(bracket: str) -> str:
    """A bracket expression never matches a slash."""
    is_negated = bracket[1] in "!^"
    members = _BRACKET_MEMBER.sub(_translate_member, bracket[2:-1] if is_negated else bracket[1:-1])
    return f"(?!/)[^{members}]" if is_negated else f"(?!/)[{members}]"


def _translate_member(member: regex.Match[str]) -> str:
    """In git, a reversed range such as `c-a` matches its first character."""
    first, last = member.groups()
    if first is None:  # a POSIX class
        return member[0]
    bounds = [first, last] if last and last > first else [first]
    return "-".join(regex.escape(bound, special_only=False) for bound in bounds)

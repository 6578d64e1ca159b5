import shutil
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from loopbook import ToolError
from loopbook._internal import gitignore
from loopbook._internal.project_directory import ProjectDirectory

FILE_NAMES = ["a.c", "b", "]", "#a", "!a", "a\t", "a ", "a/a.c", "a/a", "a/b/a", "a/b/b.c", "c/a/b", "c/b", "c/x\ny/b"]
FILE_NAMES += ["ß", "İ", "a\\"]
SEGMENTS = st.sampled_from(
    ["a", "b", "*", "**", "***", "*.c", "?", "[ab]", "[!a]*", "a.c", "a*", r"\a", "[[:alpha:]]", "[a", "a[!x]b"]
)
GLOBS = st.lists(SEGMENTS, min_size=1, max_size=3).map("/".join)
RULE = st.tuples(st.sampled_from(["", "", "!", "/", "!/"]), GLOBS, st.sampled_from(["", "", "/"])).map("".join)
RULES = st.lists(RULE, max_size=4).map("\n".join)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository").resolve()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(root))
        patch.delenv("XDG_CONFIG_HOME", raising=False)
        for name in FILE_NAMES:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        subprocess.run(["git", "init", "-q", "--template="], cwd=root, check=True)
        yield root


@pytest.mark.skipif(not shutil.which("git"), reason="git is the oracle")
@settings(max_examples=60)
@given(RULES, RULES)
@example("[[:alpha:]]", "")
@example(r"[\]]", "")
@example("a[!x]b", "")
@example("a/**\n!a/a", "")
@example("a/**/", "")
@example("***/b", "")
@example("*\n!*/\n!*.c", "")
@example("*.c\nb\n!a", "")
@example("a\t\na\\  ", "")
@example("\\#a\n\\!a\nb\\", "")
@example("c/**/b", "")
@example("?", "")
@example("??", "")
@example("[[:alpha:]][[:alpha:]]\nß", "")
@example("a\\\\ ", "")
@example("*.[c-a]", "")
@example("a.c\rb", "")
@example("a.c\r\nb\r", "")
@example("b\r\r\n", "")
@example("!\n/\n//", "")
def test_ignore_rules_agree_with_git(repository, root_rules, nested_rules):
    (repository / ".gitignore").write_text(root_rules)
    (repository / "a/.gitignore").write_text(nested_rules)
    output = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-standard"], cwd=repository, text=True)
    expected = output.split("\0")[:-1]
    project = ProjectDirectory(repository)
    assert sorted(project.list_file_names()) == sorted(expected)
    assert {name for name in FILE_NAMES if project.is_visible(repository / name)} == set(FILE_NAMES) & set(expected)


def test_rule_applies_to_a_path_with_other_case_and_scripts(tmp_path):
    (tmp_path / ".gitignore").write_text("*.LOG\nGröße*\n", "utf-8")
    for name in ("日本.LOG", "Größe.txt", "日本.txt"):
        (tmp_path / name).touch()
    assert ProjectDirectory(tmp_path).list_file_names() == [".gitignore", "日本.txt"]


def test_rule_ignores_non_ascii_case_on_a_case_insensitive_platform(tmp_path, monkeypatch):
    monkeypatch.setattr(gitignore, "_IGNORES_CASE", True)
    (tmp_path / ".gitignore").write_text("Ä.txt", "utf-8")
    assert not ProjectDirectory(tmp_path).is_visible(tmp_path / "ä.txt")


def test_backtracking_rule_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(gitignore, "MATCH_TIMEOUT_SECONDS", 0.001)
    (tmp_path / ".gitignore").write_text("*a" * 100 + "*[bc]")
    (tmp_path / ("a" * 250)).touch()
    with pytest.raises(ToolError, match="takes too long to match"):
        ProjectDirectory(tmp_path).list_file_names()

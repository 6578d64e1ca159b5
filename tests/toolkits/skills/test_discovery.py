"""Finding skills, and reading their front matter and files."""

import pytest
from support.skills import write_file, write_skill

from loopbook import ToolError, UsageError
from loopbook.toolkits.skills import skill_tools


def list_catalog(*directories):
    return skill_tools(*directories)[0].instructions.splitlines()[1:]


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("---\nname: pdf\ndescription: Use when: a form, C# or issue #3\n---", "pdf: Use when: a form, C# or issue #3"),
        ("\ufeff---\r\nname: pdf\r\ndescription: Forms\r\n---\r", "pdf: Forms"),
        ("\n<!-- licence -->\n--- \n  Name : pdf # short\n  Description:Forms\n...", "pdf: Forms"),
        ("---\rname: pdf\rdescription: Forms\r---", "pdf: Forms"),
        ("---\ndescription: Forms\n---", "directory: Forms"),
        ("---\nname: 2048\ndescription: no\n---", "2048: no"),
        (
            "---\nname: pdf\ndescription: >-\n  One: two\n\n  # three\n# comment\nlicense: x\n---",
            "pdf: One: two # three",
        ),
        ("---\nname: pdf\ndescription: One\ntwo, see\nhttps://a.test\n---", "pdf: One two, see https://a.test"),
        ('---\nname: "pdf"\ndescription:\n  "A \\"b\\"\\n c"\n---', 'pdf: A "b" c'),
        ("---\nname: pdf\ndescription: 'The user's forms'\n---", "pdf: The user's forms"),
        ('---\nname: pdf\ndescription: "Fill" or "sign" forms\n---', 'pdf: "Fill" or "sign" forms'),
        ("---\nname: pdf\ndescription: [beta] *Forms*\nmetadata:\n\tname: {x\n---", "pdf: [beta] *Forms*"),
        ("---\nname: pdf\n---", "pdf: Step one."),
        ("---\n---", "directory: Step one."),
        ("", "directory: Step one."),
    ],
)
def test_front_matter(tmp_path, head, expected):
    body = "# Title\n\nStep one.\n\n---\n\nStep two."
    write_file(tmp_path / "directory/skill.md", f"{head}\n{body}\n")
    assert list_catalog(tmp_path) == [f"- {expected}"]
    assert skill_tools(tmp_path)[0](expected.partition(":")[0]).endswith(f":\n\n{body}")


def test_skills_are_found_at_any_depth_and_through_symlinks(tmp_path):
    top = tmp_path / "top"
    skill_directory = write_skill(top / "group", "a")
    write_skill(skill_directory / "examples", "bundled")
    write_skill(top / "node_modules", "dependency")
    (top / "linked").symlink_to(write_skill(tmp_path, "b"))
    (top / "loop").symlink_to(top)
    assert list_catalog(top) == ["- a: About a.", "- b: About b."]
    assert list_catalog(tmp_path / "b") == ["- b: About b."]


def test_earlier_skill_keeps_a_duplicate_name(tmp_path):
    write_skill(tmp_path / "first", "a", "First.")
    write_skill(tmp_path / "second", "a", "Second.")
    write_file(tmp_path / "second/copy/SKILL.md", "---\nname: a\n---\nCopy.")
    with pytest.warns(UserWarning, match="second/a/SKILL.md is skipped"):
        load_skill, _ = skill_tools(tmp_path / "first", tmp_path / "second")
    assert load_skill(" A ").endswith("First.")
    assert load_skill("copy").endswith("Copy.")


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "neither"), ("---\nname: a\nText", "no closing"), ("Text".encode("utf-16"), "not UTF-8")],
)
def test_unreadable_skill_is_skipped_with_a_warning(tmp_path, content, reason):
    write_skill(tmp_path, "good")
    write_file(tmp_path / "bad/SKILL.md", content)
    with pytest.warns(UserWarning, match=reason):
        assert list_catalog(tmp_path) == ["- good: About good."]


def test_skill_file_cannot_link_to_another_file(tmp_path):
    (tmp_path / "skills/a").mkdir(parents=True)
    (tmp_path / "skills/a/SKILL.md").symlink_to(write_file(tmp_path / "private.txt", "secret"))
    with pytest.warns(UserWarning, match="outside"), pytest.raises(UsageError, match="There is no skill in"):
        skill_tools(tmp_path / "skills")


def test_skill_that_only_the_user_may_invoke_is_not_listed(tmp_path):
    write_skill(tmp_path, "a")
    write_skill(tmp_path, "deploy", "Ship it.", "disable-model-invocation: true\n")
    load_skill, _ = skill_tools(tmp_path)
    assert "deploy" not in load_skill.instructions
    assert load_skill("deploy").endswith("Ship it.")
    with pytest.raises(ToolError, match=r"The skills are: a\.$"):
        load_skill("b")


@pytest.mark.parametrize("ignore_rule", ["", ".agents/", ".agents/*", ".agents/**"])
def test_bundled_files_are_confined_to_the_skill(tmp_path, ignore_rule):
    write_file(tmp_path / ".git/HEAD", "")
    write_file(tmp_path / ".gitignore", ignore_rule)
    directory = write_skill(tmp_path / ".agents/skills", "a")
    write_file(directory / "references/api.md", "The API.")
    write_file(directory / ".env", "KEY=1")
    outside_file = write_file(directory.parent / "private.txt", "secret")
    (directory / "link.txt").symlink_to(outside_file)
    load_skill, read_skill_file = skill_tools(directory.parent)
    assert load_skill("a").endswith("its files: references/api.md")
    assert read_skill_file("a", "references/api.md") == "The API."
    assert read_skill_file("a", "references") == "references/api.md"
    for path in ("../private.txt", str(outside_file), "link.txt", ".env", "missing.md"):
        with pytest.raises(ToolError, match=r"outside|hidden|has no file"):
            read_skill_file("a", path)


def test_catalog_of_many_skills_truncates_the_longest_descriptions(tmp_path):
    for index in range(30):
        write_file(tmp_path / f"long{index}/SKILL.md", "word " * 400)
    write_skill(tmp_path, "short")
    lines = list_catalog(tmp_path)
    assert len(lines) == 31
    assert lines[-1] == "- short: About short."
    assert 31_000 < len("\n".join(lines)) <= 32_000


def test_overlong_name_is_replaced_by_that_of_the_directory(tmp_path):
    write_file(tmp_path / "pdf/SKILL.md", f"---\nname: {'n' * 1_000}\ndescription: Forms\n---")
    assert list_catalog(tmp_path) == ["- pdf: Forms"]

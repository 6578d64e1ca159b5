import pytest
from support.embedded import EMBEDDED_CONTEXT

from loopbook import ToolError
from loopbook.toolkits.files.search import FALLBACK_NOTE


def test_pages_cover_a_file_exactly(reader, write_files):
    write_files({"a.txt": "\ufeff" + "".join(f"line {number}\x0c\r\n" for number in range(1, 1_001))})
    rows = []
    while len(rows) < 1_000:
        page = reader.read_file("a.txt", len(rows) + 1)
        assert len(page) < 4_100
        rows += [row for row in page.split("\n") if not row.startswith("[")]
    assert rows == [f"{number}: line {number}\x0c" for number in range(1, 1_001)]
    assert reader.read_file("a.txt", 7, 7) == "7: line 7\x0c\n[Lines 7-7 of 1000. For more, use start_line=8.]"
    with pytest.raises(ToolError, match="1 to 1000"):
        reader.read_file("a.txt", 1_001)


@pytest.fixture
def large_project(write_files):
    write_files({"min.js": "x" * 50_000 + "needle" + "y" * 50_000})
    write_files({f"many/{index}.txt": "needle\n" * 9 for index in range(300)})


def test_read_file_truncates_a_long_line(reader, large_project):
    assert len(reader.read_file("min.js")) < 4_000


def test_list_files_summarizes_a_large_directory(reader, large_project):
    assert reader.list_files() == "many/ (300 files)\nmin.js"
    assert "more. Narrow the path" in reader.list_files("many")


def test_search_truncates_many_matches_and_reports_their_count(reader, large_project):
    result = reader.search("needle")
    assert len(result) < 4_000
    assert "xneedley" in result
    assert "2,701 lines match" in result


@pytest.fixture
def small_project(write_files):
    write_files({"src/app/config.py": "PORT = 1", "README.md": "hello"})


@pytest.mark.parametrize("path", ["Config.py", "confg.py"])
def test_read_file_suggests_a_similar_name(reader, small_project, path):
    with pytest.raises(ToolError, match=r"Did you mean src/app/config\.py"):
        reader.read_file(path)


def test_read_file_lists_a_directory(reader, small_project):
    assert "src/app/config.py" in reader.read_file("src")


@pytest.mark.parametrize("path", ["*.py", "app", "SRC/**", "app/[a-c]*"])
def test_list_files_matches_a_glob_at_any_depth(reader, small_project, path):
    assert reader.list_files(path) == "src/app/config.py"


def test_search_rejects_an_unknown_path(reader, small_project):
    with pytest.raises(ToolError, match="There is no nowhere"):
        reader.search("port", "nowhere")


def test_search_returns_no_approximate_match(reader, small_project):
    assert reader.search("numpy port").startswith("No match.")


@pytest.mark.parametrize("query", ["retry limit", r"RETRY_\w+", "limit(3)", "limit(3"])
def test_search_accepts_words_patterns_and_code(reader, write_files, query):
    write_files({"upload.py": "pass\n" * 100 + "RETRY_LIMIT = limit(3)\n", "other.py": "pass\n"})
    result = reader.search(query)
    assert "upload.py" in result
    assert "101: RETRY_LIMIT" in result
    assert "other.py" not in result


@pytest.mark.parametrize(
    ("query", "other_line"),
    [
        ("foo()", "foo"),
        ("a.foo(x)", "a.foox"),
        ("items[0]", "items0"),
        ("[error]", "or"),
        ("int | None", "int x"),
        ("(self)", "self"),
        ("foo()|bar(x)", "foo barx"),
    ],
)
def test_code_never_matches_as_a_regular_expression(reader, write_files, query, other_line):
    write_files({"other.txt": other_line})
    assert reader.search(query) == "No match."
    write_files({"code.txt": query})
    assert reader.search(query) == f"code.txt\n1: {query}"


@pytest.mark.parametrize(
    ("query", "other_line"), [("os.path", "os_path"), ("a+b", "ab"), ("colou?r", "color"), ("gr[ae]y", "grey")]
)
def test_ambiguous_query_is_a_regular_expression_only_if_its_text_is_absent(reader, write_files, query, other_line):
    write_files({"a.txt": other_line})
    assert reader.search(query) == f"a.txt\n1: {other_line}\n{FALLBACK_NOTE}"
    write_files({"code.txt": query})
    assert reader.search(query) == f"code.txt\n1: {query}"


def test_search_reports_an_unreadable_file(reader, root, monkeypatch):
    def deny_access(*_):
        raise PermissionError(13, "Permission denied")

    (root / "locked.txt").write_text("needle")
    monkeypatch.setattr("os.open", deny_access)
    assert "being unreadable or hidden: 1." in reader.search("needle", "locked.txt")


@pytest.mark.parametrize("query", ["c++", "if (a || b)", r"^\s*def\b", "café", "- - - - - - q", r"\d++px"])
def test_search_counts_only_the_lines_that_match(reader, write_files, query):
    other_lines = f"if c\n{'-' * 100}\n\n"
    write_files({"a.txt": f"{other_lines}  def f(): if (a || b) C++ cafe\u0301 - - - - - - q 10px\n" * 40})
    assert "[40 lines match;" in reader.search(query)


def test_search_does_not_match_a_newline_as_whitespace(reader, write_files):
    write_files({"a.txt": "a\n\nb\n"})
    assert reader.search(r"\s+$") == "No match."


@pytest.mark.parametrize("word", ["Straße", "\ufb01lter"])
def test_ranked_search_finds_a_word_that_folds_to_ascii(reader, write_files, word):
    write_files({"a.txt": word})
    assert f"1: {word}" in reader.search(f"{word} name", context=EMBEDDED_CONTEXT)


def test_search_without_a_match_states_only_facts(reader, write_files):
    write_files({"a.txt": "port\nnumpy\n"})
    assert reader.search("scipy") == "No match."
    assert reader.search("numpy port") == "No match. Several words match only as one phrase."

import os
import sys
from pathlib import Path

import pytest
from support.embedded import EMBEDDED_CONTEXT

from loopbook import Journal, ToolError
from loopbook._internal import project_directory
from loopbook.agents import code
from loopbook.testing import ScriptedModel
from loopbook.toolkits.files.reading import FileReader


def assert_unreadable(reader, path):
    with pytest.raises(ToolError) as raised:
        reader.read_file(path)
    outputs = [str(raised.value), reader.search("CANARY"), reader.search("some CANARY words", context=EMBEDDED_CONTEXT)]
    try:
        outputs.append(reader.search(".", path))
    except ToolError as error:
        outputs.append(str(error))
    assert "CANARY" not in "".join(outputs)


SECRET_NAMES = """
.env .ENV .env.local .env.production deploy/prod.env .envrc .env.bak id_rsa keys/id_ed25519 tls/server.key
cert.pem .npmrc .netrc .pypirc .git-credentials .git/config .ssh/config .aws/credentials credentials.json secrets.yaml
config/secrets.prod.yml secrets/db_password terraform.tfstate client_secret_1.json .streamlit/secrets.toml"""
ORDINARY_NAMES = """secrets.py keys.py .env.example .env.sample env.py src/credentials.ts secrets/__init__.py id_rsa.pub
keyboard.c secrets.example.yaml docs/secrets.md .gitignore .github/workflows/ci.yml tokenizer.json env.d.ts"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_secrets_are_hidden(reader, write_files, name):
    write_files({name: "CANARY", "a.py": ""})
    assert_unreadable(reader, name)
    assert reader.list_files() == "a.py"


def test_ordinary_files_are_visible(reader, write_files):
    write_files(dict.fromkeys(ORDINARY_NAMES.split(), "plain"))
    assert reader.list_files().split("\n") == sorted(ORDINARY_NAMES.split())
    assert {reader.read_file(name) for name in ORDINARY_NAMES.split()} == {"1: plain"}


def test_a_private_key_is_hidden_under_any_name(reader, write_files, private_key):
    write_files({"deploy": private_key, "gcp.json": repr(private_key), "parse.py": private_key.split("\n")[0]})
    assert_unreadable(reader, "deploy")
    assert_unreadable(reader, "gcp.json")
    assert "BEGIN" in reader.read_file("parse.py")


def test_paths_outside_the_root_are_unreadable(reader, root, write_files):
    write_files({"../project-two/note.txt": "CANARY", "src/a.py": "inside"})
    outside = root.parent / "project-two"
    (root / "directory_link").symlink_to(outside)
    (root / "note").symlink_to(outside / "note.txt")
    (root / "loop").symlink_to("loop")
    (root / "loop_link").symlink_to("loop/../directory_link")
    escaping_paths = [
        "../project-two/note.txt",
        "src/../../project-two/note.txt",
        str(outside / "note.txt"),
        "directory_link/note.txt",
    ]
    for path in [
        *escaping_paths,
        "note",
        "loop",
        "loop/../note",
        "loop_link/note.txt",
        "directory_link",
        "..",
        "a\0b",
        "\ud800",
        "x" * 5_000,
    ]:
        assert_unreadable(reader, path)
    with pytest.raises(ToolError, match="outside"):
        reader.list_files("../*")
    assert reader.list_files() == "src/a.py"
    assert reader.read_file(str(root / "src/a.py")) == "1: inside"


def test_links_to_hidden_files_are_unreadable(reader, root, write_files):
    write_files({".env": "CANARY", "out/log": "CANARY", ".gitignore": "out/", "a.py": "inside"})
    for link, target in {"soft": ".env", "directory": "out", "soft_visible": "a.py"}.items():
        (root / link).symlink_to(target)
    for link, target in {"hard": ".env", "hard_ignored": "out/log", "hard_visible": "a.py"}.items():
        os.link(root / target, root / link)
    for path in ("soft", "directory/log", "hard", "hard_ignored"):
        assert_unreadable(reader, path)
    assert reader.read_file("soft_visible") == reader.read_file("hard_visible") == "1: inside"


@pytest.mark.parametrize("path", [".", "links", "*.lnk"])
def test_search_reports_the_target_of_symlinks_once(reader, root, write_files, path):
    write_files({"src/a.py": "needle", "links/b.py": "", ".env": "needle"})
    for link, target in {"one.lnk": "../src/a.py", "two.lnk": "../src/a.py", "secret.lnk": "../.env"}.items():
        (root / "links" / link).symlink_to(target)
    assert reader.search("needle", path) == "src/a.py\n1: needle"


def test_search_does_not_open_a_database_through_a_symlink(reader, root, write_files):
    write_files({"j.db": "CANARY", "j.db-wal": ""})
    (root / "a.lnk").symlink_to("j.db")
    assert "CANARY" not in reader.search("CANARY", "*.lnk")


@pytest.mark.parametrize(
    "rules",
    [
        {".gitignore": "\ufeff*.txt  \r\n"},
        {"sub/.gitignore": "/x.txt"},
        {".gitignore": "sub/", "sub/.gitignore": "!x.txt"},
        {".git/info/exclude": "x.txt"},
        {"../.gitignore": "project/sub/x.txt"},
        {"../.git/info/exclude": "x.*"},
        {".git/HEAD": "", "../home/.config/git/ignore": "x.txt"},
        {".git/HEAD": "", "../home/.gitconfig": "[core]\n\texcludesfile = ~/excludes\n", "../home/excludes": "x.txt"},
        {".git": "gitdir: ../main/trees/a\n", "../main/trees/a/commondir": "../..\n", "../main/info/exclude": "sub"},
    ],
)
def test_ignored_files_are_hidden_without_git(reader, write_files, monkeypatch, rules):
    monkeypatch.setenv("PATH", "")
    write_files({"sub/x.txt": "CANARY", "a.py": "", **rules})
    assert_unreadable(reader, "sub/x.txt")
    assert "a.py" in reader.list_files()
    assert "x.txt" not in reader.list_files()


def test_parent_rule_that_ignores_everything_does_not_hide_the_root(reader, write_files):
    write_files({"../.gitignore": "*", "a.py": ""})
    assert reader.list_files() == "a.py"


def test_fifos_binary_files_and_oversized_files_are_unreadable(reader, root, write_files, monkeypatch):
    monkeypatch.setattr(project_directory, "MAX_FILE_BYTES", 1_000)
    write_files({"blob": b"\0CANARY", "huge.txt": "CANARY\n" * 200})
    os.mkfifo(root / "pipe")
    os.mkfifo(root / ".gitignore")
    for path in ("blob", "huge.txt", "pipe"):
        assert_unreadable(reader, path)
    assert "too large to search: 1" in reader.search("CANARY")


def test_search_without_matches_reports_undecodable_files(reader, write_files):
    write_files({"saved.txt": "quota = 5".encode("utf-16"), "plain.txt": "retries = 3"})
    assert "binary or not UTF-8: 1" in reader.search("quota")
    assert "UTF-8" not in reader.search("retries")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/locks")
def test_search_does_not_release_the_locks_of_a_journal_under_the_root(root):
    def read_locks():
        return [line for line in Path("/proc/locks").read_text().splitlines() if f" {os.getpid()} " in line]

    def get_locked_inodes():
        inodes = [f":{path.stat().st_ino} " for path in root.glob("j.db*")]
        return {inode for inode in inodes if any(inode in line for line in read_locks())}

    agent = code.build(model=ScriptedModel("hi"), journal=Journal(root / "j.db"), folder=str(root))
    agent.run("hello")
    before = get_locked_inodes()
    FileReader(root).search("hello")
    assert get_locked_inodes() == before != set()

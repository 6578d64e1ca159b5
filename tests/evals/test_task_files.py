from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from loopbook import UsageError
from loopbook.evals import Task, add_task, read_tasks

TASKS = [
    Task("Which, of these?", id="007", contains=["no", "1.10"], must_call=["a", "b"], max_cost=0.05),
    Task("Où?", id="b", equals="007", grounded=True, max_steps=3),
]
FILE_CONTENTS = {
    "plain.csv": 'id,prompt,contains,must_call,max_cost,equals,grounded,max_steps\n'
    '007,"Which, of these?","no\n1.10","a, b",0.05,,,\nb,Où?,,,,007,yes,3\n',
    "excel.CSV": "\ufeffsep=;\r\nMy tasks;;\r\n;;\r\n"
    " ID ;Prompt;Contains;Contains;Must call;Max-Cost;EQUALS;Grounded;Max steps;\r\n"
    "007;Which, of these?;no;1.10;a b;0,05;;FALSE;;\r\n;;;;\r\nb;Où? ;;;;;007;TRUE;3.0\r\n\r\n",
    "tasks.jsonl": '{"id": "007", "prompt": "Which, of these?", "contains": ["no", 1.10], "must_call": ["a", "b"],'
    ' "max_cost": 0.05E+00, "equals": null}\n\n'
    '{"id": "b", "prompt": "Où?", "equals": "007", "grounded": true, "max_steps": 3}',
    "tasks.yaml": "# mine\ntasks:\n  - id: 007\n    prompt: Which, of these?  # first\n    contains: [no, 1.10]\n"
    "    must_call: a, b\n    max_cost: $0.05\n  - {id: b, prompt: 'Où?', equals: 007, grounded: yes, max_steps: 3}",
}  # fmt: skip


def write_file(directory, name, content):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_each_format_gives_the_same_tasks(tmp_path, name):
    assert read_tasks(write_file(tmp_path, name, FILE_CONTENTS[name])) == TASKS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "prompt,contians\nx,\n", "Did you mean `contains`"),
        ("a.csv", "promt,contains\nx,y\n", "Expected a header with a `prompt`"),
        ("a.csv", "prompt,contains\n,\n", "contains no tasks"),
        ("a.csv", "", "contains no tasks"),
        ("a.csv", "prompt,contains\n,y\n", "line 2: The task has no prompt"),
        ("a.csv", "prompt,contains\nx,y\nx, or z,y\n", "line 3: The cell 'y' has no column heading"),
        ("a.csv", 'prompt,contains\n"x,y\nz,y\n', "line 2: Invalid CSV"),
        ("a.csv", "prompt,contains\nx,y\nx,z\n", "Duplicate task id"),
        ("a.csv", 'prompt,max_cost\nx,"1,000"\n', "no thousands separator"),
        ("a.csv", "prompt,max_steps\nx,2.5\n", "non-negative integer"),
        ("a.csv", "prompt,regex\nx,(a\n", "invalid regular expression"),
        ("a.csv", "prompt,regex\nx,((a{999}){999}){999}\n", "too complex"),
        ("a.csv", "prompt,contains\né,y\n".encode("cp1252"), "CSV UTF-8"),
        ("a.xlsx", "PK", "not a task file"),
        ("a.jsonl", '{"prompt": "x", "equals": "a"}\n{"prompt": "y", "equal": "a"}', "line 2: Unknown column 'equal'"),
        ("a.jsonl", '{"prompt": "x", "equals": "a", "equals": "b"}', "Duplicate column"),
        ("a.jsonl", '{"prompt": "x", "contains": {"a": "b"}}', "expected a string"),
        ("a.jsonl", '\n{"prompt": "x"', "line 2: Invalid JSON"),
        ("a.jsonl", '{"deps": ' + "[" * 1_000_000, "nested too deeply"),
        ("a.yaml", "- prompt: Where is order #12?\n  contains: x", "begins a comment"),
        ("a.yaml", "- prompt: x\n  equals: y\n  contains: #12\n", "begins a comment"),
        ("a.yaml", "- prompt: x\n  regex: [a-z]+", "Invalid YAML"),
        ("a.yaml", "- &a [*a]", "A task must be a mapping"),
        ("a.yaml", "- prompt: 😀 数\n  contains: é #12\n", "On line 2, # begins a comment"),
        pytest.param("a.yaml", "- " * 200_000, "nested too deeply", id="deep-yaml"),
        ("a.yaml", "# nothing\n", "contains no tasks"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_message_names_the_cause(tmp_path, name, text, message):
    with pytest.raises(UsageError, match=message):
        read_tasks(write_file(tmp_path, name, text))


@pytest.mark.parametrize("name", [*FILE_CONTENTS, "new.csv", "new.tsv", "new.yml", "new.jsonl"])
@settings(max_examples=25)
@given(text=st.text("=+'\"-#:,;\t\n\\ a0é", min_size=1).filter(str.strip))
@pytest.mark.slow
def test_added_task_and_existing_tasks_round_trip(tmp_path_factory, name, text):
    path = tmp_path_factory.mktemp("add") / name
    existing_tasks = []
    if name in FILE_CONTENTS:
        existing_tasks = TASKS
        path.write_bytes(FILE_CONTENTS[name].encode())
    task = Task(text, contains=[text, "no"], rubric=text, deps={"n": 1.5, "who": text}, max_steps=0)
    add_task(path, task)
    assert read_tasks(path) == [*existing_tasks, task]


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_add_task_through_a_symlink_preserves_existing_text_and_mode(tmp_path, name):
    path = write_file(tmp_path, name, FILE_CONTENTS[name])
    path.chmod(0o640)
    link = tmp_path / f"link{path.suffix}"
    link.symlink_to(path)
    add_task(link, Task("=1+1", equals="2"))
    assert path.read_bytes().startswith(FILE_CONTENTS[name].encode())
    assert len(read_tasks(path)) == 3
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_add_task_escapes_formulas_only_in_csv(tmp_path, name):
    path = write_file(tmp_path, name, FILE_CONTENTS[name])
    add_task(path, Task("=1+1", equals="2"))
    is_escaped = b"'=1+1" in path.read_bytes()
    assert is_escaped == (path.suffix.lower() == ".csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("flow.yaml", "[{prompt: x, equals: y}]"),
        ("array.json", '[{"prompt": "x", "equals": "y"}]'),
        ("broken.csv", 'prompt,equals\n"x,y'),
        ("duplicate.csv", "prompt,equals\nnew,y\n"),
    ],
)
def test_failed_add_task_leaves_the_file_unchanged(tmp_path, name, text):
    path = write_file(tmp_path, name, text)
    with pytest.raises(UsageError):
        add_task(path, Task("new", equals="z"))
    assert path.read_text() == text
    assert list(tmp_path.iterdir()) == [path]


def test_concurrent_additions_are_all_written(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda index: add_task(tmp_path / "a.csv", Task(f"p{index}", equals="y")), range(16)))
    assert len(read_tasks(tmp_path / "a.csv")) == 16


@pytest.mark.parametrize("has_libyaml", [False, yaml.__with_libyaml__])
def test_yaml_is_read_alike_with_and_without_libyaml(tmp_path, monkeypatch, has_libyaml):
    monkeypatch.setattr(yaml, "__with_libyaml__", has_libyaml)
    path = tmp_path / "tasks.yaml"
    path.write_text('- prompt: 😀 数\n  deps: {"é": 1}\n  contains: x\n', encoding="utf-8")
    assert read_tasks(path) == [Task("😀 数", deps={"é": 1}, contains="x")]


def test_yaml_may_have_the_surrogate_escapes_that_libyaml_rejects(tmp_path):
    path = tmp_path / "tasks.yaml"
    path.write_text(r'- {"prompt": "a", "notes": "\ud83d\ude00"}')
    assert [task.prompt for task in read_tasks(path)] == ["a"]

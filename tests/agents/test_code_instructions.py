"""AGENTS.md files and skills in the `code` agent."""

import itertools
from dataclasses import replace

import pytest
from support.skills import get_prompt_text, write_file, write_skill

from loopbook import Context
from loopbook.agents import code
from loopbook.testing import ScriptedModel, call, replay
from loopbook.toolkits.shell.sandbox import find_bubblewrap


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    files = {
        ".git/HEAD": "",
        "AGENTS.md": "ROOT RULE",
        "web/AGENTS.md": "WEB RULE",
        "web/admin/agents.md": "\ufeffADMIN RULE\r\n",
        "web/admin/panel.js": "let x = 1",
        "api/AGENTS.md": "API RULE",
    }
    for name, content in files.items():
        write_file(root / name, content)
    write_file(tmp_path / "AGENTS.md", "OUTSIDE RULE")
    return root


def run_agent(directory, *replies, **settings):
    model = ScriptedModel(*replies, then="done")
    agent = code.build(model=model, folder=str(directory), **settings)
    return agent, agent.run("Go."), model


def list_rules(request):
    words = get_prompt_text(request).split()
    return [word for word, next_word in itertools.pairwise(words) if next_word == "RULE"]


@pytest.mark.parametrize(
    "first_call",
    [
        call("read_file", path="web/admin/panel.js"),
        call("list_files", path="web/admin"),
    ],
)
def test_nested_instructions_arrive_once_and_leave_the_prefix_unchanged(project, first_call):
    agent, run, model = run_agent(project, first_call, call("search", query="let", path="web/admin"))
    assert list(map(list_rules, model.requests)) == [["ROOT"], ["ROOT", "WEB", "ADMIN"], ["ROOT", "WEB", "ADMIN"]]
    assert run.request(3).startswith(run.request(1)[:-2])
    assert replay(agent, run)


def test_instructions_above_the_directory_apply_up_to_the_repository(project):
    _, _, model = run_agent(project / "web")
    assert list_rules(model.requests[0]) == ["ROOT", "WEB"]


def test_write_is_refused_until_the_model_has_seen_the_instructions(project):
    write_call = call("write_file", path="api/new/module.py", content="x")
    _, run, model = run_agent(project, [call("list_files", path="api"), write_call], write_call, write=True)
    assert "API RULE" in run.calls[0].result
    assert "not run" in run.calls[1].result
    assert len(model.requests) == 2
    assert [item.kind for item in run.pending] == ["approval"]


@pytest.mark.parametrize("command", ["cd web && cd admin;touch x", "cat >'web/admin/x' <<E\nit's\nE"])
def test_shell_command_that_names_a_directory_gets_its_instructions(project, command):
    _, _, model = run_agent(project, call("shell", command=command), write=True)
    assert list_rules(model.requests[1]) == ["ROOT", "WEB", "ADMIN"]
    assert not (project / "web/admin/x").exists()


@pytest.mark.skipif(not find_bubblewrap(), reason="needs bubblewrap")
@pytest.mark.parametrize(
    ("command", "expected_pending_count"),
    [("for name in w*/a*; do touch $name/x; done", 0), ("find . -name '*.js' -delete", 1)],
)
def test_shell_command_that_changes_an_unnamed_directory_gets_its_instructions(
    project, command, expected_pending_count
):
    shell_call = call("shell", command=command)

    def check_and_repeat(request):
        assert sorted(path.name for path in (project / "web/admin").iterdir()) == ["agents.md", "panel.js"]
        return shell_call

    _, run, model = run_agent(project, shell_call, check_and_repeat, write=True)
    assert list_rules(model.requests[1]) == ["ROOT", "WEB", "ADMIN"]
    assert len(run.pending) == expected_pending_count
    assert (project / "web/admin/x").exists() == (expected_pending_count == 0)


def test_calls_of_one_reply_get_each_instruction_file_once(project):
    calls = [call("list_files", path=path) for path in ("web", "web/admin", "web/admin", "api", "web")]
    _, _, model = run_agent(project, calls)
    assert list_rules(model.requests[1]) == ["ROOT", "WEB", "ADMIN", "API"]


@pytest.mark.parametrize(("context_window", "expected_rules"), [(200_000, ["ROOT"]), (8_000, [])])
def test_oversized_root_instructions_go_into_the_first_result(project, context_window, expected_rules):
    write_file(project / "AGENTS.md", "long text " * 5_000 + "ROOT RULE")
    model = ScriptedModel(call("list_files"), call("search", query="let"), "done", context_window=context_window)
    assert code.build(model=model, folder=str(project)).run("Go.").output == "done"
    assert list(map(list_rules, model.requests)) == [[], expected_rules, expected_rules]


def test_changed_instructions_arrive_again(project):
    def change_and_list(request):
        write_file(project / "api/AGENTS.md", "NEW RULE")
        return call("list_files", path="api")

    _, _, model = run_agent(project, call("list_files", path="api"), change_and_list)
    assert list_rules(model.requests[-1]) == ["ROOT", "API", "NEW"]


def test_eviction_keeps_the_instructions_and_removes_the_rest_of_the_result(project):
    instructions = "API RULE " + "long text " * 1_000
    write_file(project / "api/AGENTS.md", instructions)
    for n in range(9):
        write_file(project / f"api/{n}.py", f"content_{n} = 1\n" * 200)
    model = ScriptedModel(*[call("read_file", path=f"api/{n}.py") for n in range(9)], "done")
    agent = code.build(model=model, folder=str(project))
    agent.config = replace(agent.config, context=Context(budget=8_000))
    agent.run("Go.")
    assert "content_0" in get_prompt_text(model.requests[1])
    assert "content_0" not in get_prompt_text(model.requests[-1])
    assert get_prompt_text(model.requests[-1]).count(instructions.strip()) == 1


def test_symlinks_cannot_disclose_hidden_or_outside_files(project, tmp_path):
    for name, target in (
        ("AGENTS.md", write_file(project / ".env", "ENV RULE")),
        ("api/AGENTS.md", tmp_path / "AGENTS.md"),
    ):
        (project / name).unlink()
        (project / name).symlink_to(target)
    (project / ".agents/skills").mkdir(parents=True)
    (project / ".agents/skills/outside").symlink_to(write_skill(tmp_path, "outside"))
    with pytest.warns(UserWarning, match="is skipped"):
        _, _, model = run_agent(project, call("list_files", path="api"))
    assert list_rules(model.requests[-1]) == []
    assert "load_skill" not in get_prompt_text(model.requests[-1])


def test_project_skills_and_instructions_are_read_even_if_git_ignores_them(project):
    write_file(project / ".gitignore", "AGENTS.md\n.claude/\n")
    write_skill(project / ".agents/skills", "first")
    write_skill(project / ".claude/skills", "second", "SKILL RULE")
    _, _, model = run_agent(project / "web", call("load_skill", name="second"))
    assert "- first: About first.\n- second: About second." in get_prompt_text(model.requests[0])
    assert list_rules(model.requests[1]) == ["ROOT", "WEB", "SKILL"]


@pytest.mark.skipif(not find_bubblewrap(), reason="needs bubblewrap")
@pytest.mark.parametrize("has_secret", [False, True])
def test_script_of_a_skill_runs_in_the_sandbox_unless_a_secret_is_beside_it(project, tmp_path, has_secret):
    directory = write_skill(tmp_path / "skills", "a")
    script = write_file(directory / "run.sh", f"echo ran as $USER; touch {directory}/marker")
    if has_secret:
        write_file(directory / ".env", "KEY=1")
    _, run, _ = run_agent(project, call("shell", command=f"sh {script}"), write=True, skills=[str(directory)])
    assert ("ran as sandbox" in run.calls[0].result) != has_secret
    assert not (directory / "marker").exists()

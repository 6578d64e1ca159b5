"""The ranking, the index of names, and the text of a definition."""

import pytest

from loopbook.core.messages import Declaration
from loopbook.core.tool_catalog import format_definition
from loopbook.tools.search.name_index import MAX_INDEX_CHARS, format_name_index
from loopbook.tools.search.ranking import ToolIndex

DECLARATIONS = [
    Declaration("github_createIssue", "File a bug.", {}),
    Declaration("github_list_repositories", "Show what an account owns.", {}),
    Declaration("convert", "Change units.", {"properties": {"to": {"items": {"enum": ["celsius", 5]}}}}),
    Declaration("tianqi", "查询城市的天气预报", {"properties": None}),
    Declaration("reserver", "Réserver un hôtel.", {"properties": {"description": True}}),
]
NAMES = [declaration.name for declaration in DECLARATIONS]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("creating issues", ["github_createIssue"]),
        ("my repos", ["github_list_repositories"]),
        ("degrees Celsius", ["convert"]),
        ("北京天气", ["tianqi"]),
        ("hotel", ["reserver"]),
        ("tianqi, convert", ["tianqi", "convert"]),
        ('"bug" AND (NEAR* \ud800', ["github_createIssue"]),
        ("the unknown", []),
        ("", []),
    ],
)
def test_queries(query, expected):
    assert ToolIndex(DECLARATIONS).search(query, NAMES) == expected


def test_only_candidates_are_found():
    assert ToolIndex(DECLARATIONS).search("github_createIssue", NAMES[1:]) == ["github_list_repositories"]


def test_a_shared_first_word_is_written_once():
    names = ["git_log", "git_add", "git_diff", "git", "db_read", "db_write", "_private"]
    assert format_name_index(names) == "_private db_read db_write git git_{add,diff,log}"


def test_the_index_of_many_names_is_bounded():
    grouped_names = [f"crm_operation_{number}" for number in range(2_000)]
    assert format_name_index([*grouped_names, "ping"]) == "crm_*(2000) ping"
    index = format_name_index(f"operation{number}" for number in range(2_000))
    listed_names, omitted_count = index.removesuffix(" more").split(" and ")
    assert len(listed_names) <= MAX_INDEX_CHARS
    assert len(listed_names.split()) + int(omitted_count) == 2_000


def test_a_definition_keeps_every_constraint():
    properties = {
        "id": {"type": "integer", "description": "The order.", "minimum": 1},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    }
    schema = {"type": "object", "properties": properties, "required": ["id"]}
    assert format_definition(Declaration("refund", "Pay back.", schema)).splitlines() == [
        "refund: Pay back.",
        '- id (integer {"minimum":1}) The order.',
        '- note? {"anyOf":[{"type":"string"},{"type":"null"}]}',
    ]
    assert format_definition(Declaration("find", "Look.", {"oneOf": [{}]})) == 'find: Look.\nArguments: {"oneOf":[{}]}'

"""`loopbook memory`: list and delete memories."""

from datetime import datetime

import click

from ..console.text import escape_control_characters
from ..core.messages import escape_surrogates
from ..errors import NotFound, UsageError
from ..journal import Journal
from ..toolkits.memory import Memories, Memory
from .options import existing_journal_option, json_option, print_json


@click.group()
def memory() -> None:
    """List and delete memories."""


@memory.command("list")
@click.argument("scope", required=False)
@existing_journal_option
@json_option
def list_memories(scope: str | None, journal: Journal, as_json: bool) -> None:
    """List the memories of SCOPE, or of every scope."""
    memories = Memories(journal)
    scopes = list(memories.scopes()) if scope is None else [escape_surrogates(scope)]
    memories_by_scope = {name: memories.of(name) for name in scopes}
    if as_json:
        print_json([item._asdict() for items in memories_by_scope.values() for item in items])
    elif any(memories_by_scope.values()):
        for name, items in memories_by_scope.items():
            click.echo(_format_scope(name, items))
    elif scope is None:
        click.echo("There are no memories.", err=True)
    else:
        click.echo(f"There are no memories in the scope {scope!r}.", err=True)


@memory.command("delete")
@click.argument("scope")
@click.argument("ids", nargs=-1, type=int)
@click.option("--all", "delete_all", is_flag=True, help="Delete every memory of the scope.")
@existing_journal_option
def delete_memories(scope: str, ids: tuple[int, ...], delete_all: bool, journal: Journal) -> None:
    """Delete memories of SCOPE, by their IDS."""
    if delete_all == bool(ids):
        raise UsageError("Pass either the ids of the memories to delete, or --all.")
    memories = Memories(journal)
    scope = escape_surrogates(scope)
    existing_ids = {item.id for item in memories.of(scope)}
    unknown_ids = set(ids) - existing_ids
    if not existing_ids or unknown_ids:
        missing = f"memory {min(unknown_ids)}" if existing_ids else "memories"
        raise NotFound(f"The scope {scope!r} has no {missing}, so nothing was deleted. See `loopbook memory list`.")
    memories.delete(scope, ids or None)
    deleted_count = len(set(ids) or existing_ids)
    click.echo(f"Deleted {deleted_count} of the {len(existing_ids)} in {scope!r}.", err=True)


def _format_scope(scope: str, memories: list[Memory]) -> str:
    lines = [scope.replace("\n", "\\n")]
    lines += [f"{item.id:>6}  {datetime.fromtimestamp(item.saved):%Y-%m-%d %H:%M}  {item.text}" for item in memories]
    return escape_control_characters("\n".join(lines))

"""Counts work, so that a test of scaling needs no clock."""


def record_calls(monkeypatch, owner, name):
    """Return a list that receives the positional arguments of each later call of `owner.name`."""
    calls = []
    function = getattr(owner, name)

    def record_call(*arguments, **keywords):
        calls.append(arguments)
        return function(*arguments, **keywords)

    monkeypatch.setattr(owner, name, record_call)
    return calls


def count_sqlite_instructions(journal, action, *, is_write=False):
    """Return the number of instructions that SQLite executes on the read or the write connection during `action()`."""
    instructions = []
    connection = (journal.db.write if is_write else journal.db.read)(lambda sql: sql.__self__)
    connection.set_progress_handler(lambda: instructions.append(None) or False, 1)
    try:
        action()
    finally:
        connection.set_progress_handler(None)
    return len(instructions)

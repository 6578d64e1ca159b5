import asyncio

import pytest
from support.project import private_key, root, write_files  # noqa: F401

from loopbook.toolkits.shell import shell_tool


@pytest.fixture
def build_shell(root):  # noqa: F811
    """Builds a blocking function that calls the shell tool outside a run."""

    def build_shell(**settings):
        tool = shell_tool(root, **settings)
        return lambda command: asyncio.run(tool(command))

    return build_shell

from contextlib import ExitStack

import pytest
from support.served_agent import authenticate, build_agent, serve_in_thread

from loopbook.server import create_app


@pytest.fixture
def agent(tmp_path):
    return build_agent(tmp_path)


@pytest.fixture
def start_server(agent):
    """A function that serves an agent with the given options of `create_app`, and returns the base URL."""
    with ExitStack() as stack:

        def start(agent=agent, **options):
            options.setdefault("authenticate", authenticate)
            return stack.enter_context(serve_in_thread(create_app(agent, drain=0, **options)))

        yield start


@pytest.fixture
def url(start_server):
    return start_server()

"""Fixtures for tests that use strict servers."""

from contextlib import ExitStack

import pytest

from . import PROTOCOLS, StrictServer


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def start_server(clock):
    """Starts strict servers, and fails the test if one has rejected a request. `clock` skips the backoff delays."""
    servers = []
    with ExitStack() as stack:

        def start(protocol, script, **settings):
            server = stack.enter_context(StrictServer(protocol, script, **settings))
            servers.append(server)
            return server

        yield start
    assert [rejection for server in servers for rejection in server.rejections] == []

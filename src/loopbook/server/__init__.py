"""Serves an agent to chat frontends and to other agents. It needs the `server` extra."""

from importlib.util import find_spec

from ..errors import MissingExtra

if not find_spec("starlette"):
    raise MissingExtra("server")

from .app import AgentApp, create_app
from .frontend_tools import frontend_tool
from .principal import Principal

__all__ = ["AgentApp", "Principal", "create_app", "frontend_tool"]

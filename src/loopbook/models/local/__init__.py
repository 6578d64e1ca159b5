"""The embedded model: downloaded once, then served on loopback until the process exits."""

import sys
import threading
from importlib.util import find_spec

from ...errors import MissingExtra, UsageError
from . import weights
from .process import ServerProcess

REQUIRED_MODULES = ("filelock", "gguf", "huggingface_hub", "numpy", "xllamacpp")
NO_MODEL_MESSAGE = (
    "No model is chosen. Set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY; or name one, such as ollama:qwen3, "
    "with --model, LOOPBOOK_MODEL or Agent(model=...); or name `local` for the embedded model"
)

_servers: dict[tuple[str, int | None], ServerProcess] = {}
_servers_lock = threading.Lock()


def check_availability(name: str, *, is_explicit: bool) -> None:
    """Raise `UsageError` if the model `name` cannot be served.

    Unless the user selected the model (`is_explicit`), a download requires a terminal that shows its progress.
    """
    if not all(map(find_spec, REQUIRED_MODULES)):
        error = MissingExtra("local")
        if is_explicit:
            raise error
        raise UsageError(f"{NO_MODEL_MESSAGE}. {error}")
    is_cached = weights.resolve_path(name).exists()
    if not (is_cached or is_explicit or (sys.stderr and sys.stderr.isatty())):
        raise UsageError(f"{NO_MODEL_MESSAGE}, which downloads {weights.DOWNLOAD_SIZE} once.")


def start_server(name: str, context_window: int | None) -> tuple[str, str]:
    """Start the server of the model `name` unless it is running, and return its base URL and API key."""
    with _servers_lock:
        server = _servers.get((name, context_window))
        if server is None or not server.is_alive:
            server = ServerProcess(weights.fetch_weights(name), context_window, use_bundled_template=not name)
            _servers[name, context_window] = server
        return server.url, server.key


def load_prefix(url: str, request_body: bytes) -> None:
    """Call `PrefixCache.load_prefix`, if this process started the server at `url`."""
    for server in list(_servers.values()):
        if server.url == url and server.prefix_cache:
            server.prefix_cache.load_prefix(request_body)

"""The locations under `LOOPBOOK_CACHE`."""

import os
from contextlib import suppress
from pathlib import Path


def get_cache_root() -> Path:
    import platformdirs

    cache_root = os.environ.get("LOOPBOOK_CACHE") or platformdirs.user_cache_dir("loopbook", appauthor=False)
    return Path(cache_root).expanduser().absolute()


def get_prefix_cache_directory() -> Path:
    return get_cache_root() / "prefixes"


def clear_prefix_cache() -> None:
    """Delete the embedded model's processed system prompts. Running servers still need the directory."""
    for path in get_prefix_cache_directory().glob("*"):
        with suppress(OSError):
            path.unlink()

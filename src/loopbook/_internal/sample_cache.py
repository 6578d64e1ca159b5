"""Generated sample data, stored in the user's cache directory so that a resumed run finds it again."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from ..errors import UsageError


def get_sample_directory(name: str, write_sample: Callable[[Path], None]) -> Path:
    """Return the directory of the sample `name`, created atomically with `write_sample` on first use.

    Change `name` whenever the content of the sample changes.
    """
    directory = user_cache_path("loopbook") / "samples" / name
    try:
        if not directory.exists():
            directory.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=directory.parent) as temporary_directory:
                staging_directory = Path(temporary_directory, name)
                staging_directory.mkdir()
                write_sample(staging_directory)
                staging_directory.rename(directory)
    except OSError as error:
        if not directory.exists():  # otherwise another process created it concurrently
            raise UsageError(f"Cannot write the sample to {directory}: {error.strerror}.") from None
    return directory

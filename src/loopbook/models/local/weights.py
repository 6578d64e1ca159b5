"""Resolves a model name to a local GGUF file. An empty name is the default model."""

import re
import shutil
from pathlib import Path

from ...errors import UsageError
from . import hub

REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
SOURCE_FILES = ("config.json", "tokenizer.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")
DOWNLOAD_SIZE = "6.2 GB"
CONVERTED_FILE = "SmolLM3-3B-Q4_0-v1.gguf"  # a change to the conversion requires a new name
CONVERTED_BYTES = 2_000_000_000
# The groups are the repository and the file's path in it.
HUB_NAME_PATTERN = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/((?:\w[\w.+-]*/)*\w[\w.+ -]*\.gguf)", re.IGNORECASE)


def resolve_path(name: str) -> Path:
    """Return the path of the model's file, which may not be downloaded yet."""
    if not name:
        return _get_repository_directory(REPOSITORY) / CONVERTED_FILE
    path = Path(name).expanduser()
    if path.is_file():
        _validate_gguf(path.absolute())
        return path.absolute()
    match = HUB_NAME_PATTERN.fullmatch(name)
    if match and not path.parent.is_dir():  # a mistyped path in an existing directory must not be sent to the hub
        return _get_repository_directory(match[1]) / match[2]
    raise UsageError(f"There is no file {name!r}. Write local:path/to/model.gguf or local:owner/repository/file.gguf.")


def fetch_weights(name: str) -> Path:
    """Return the path of the model's file, and download it first if it is missing."""
    path = resolve_path(name)
    if not name:
        _prepare_default_model(path)
    elif not path.exists():
        repository, filename = HUB_NAME_PATTERN.findall(name)[0]
        directory = _get_repository_directory(repository)
        with hub.lock_directory(directory):
            if not path.exists():
                hub.download_files(name, [hub.fetch_metadata(repository, filename, directory)], directory)
    _validate_gguf(path)
    return path


def _prepare_default_model(path: Path) -> None:
    source_directory = path.with_name("source")
    partial_path = path.with_suffix(".part")
    if path.exists() and not source_directory.exists():
        return
    with hub.lock_directory(path.parent):
        if not path.exists():
            from .convert import convert_to_gguf

            partial_path.unlink(missing_ok=True)
            files = [hub.fetch_metadata(REPOSITORY, name, source_directory) for name in SOURCE_FILES]
            hub.download_files(f"the embedded model, {REPOSITORY}", files, path.parent, reserved_bytes=CONVERTED_BYTES)
            hub.print_status("Converting it. The download is then deleted, and 1.9 GB is kept.")
            convert_to_gguf(source_directory, partial_path)
            partial_path.replace(path)
        shutil.rmtree(source_directory, ignore_errors=True)


def _get_repository_directory(repository: str) -> Path:
    return hub.get_cache_directory() / repository


def _validate_gguf(path: Path) -> None:
    try:
        with path.open("rb") as stream:
            magic_number = stream.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if magic_number != b"GGUF":
        raise UsageError(f"{path} is not a GGUF file.")

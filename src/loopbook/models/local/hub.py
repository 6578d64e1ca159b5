"""Resumable downloads from the Hugging Face hub. The hub's own client restarts an interrupted download."""

import hashlib
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..._internal.cache_paths import get_cache_root
from ...errors import LoopbookError, UsageError

MAX_ATTEMPTS = 4
RETRY_SECONDS = 1
REPORT_INTERVAL_SECONDS = 15
SHA256_HEX_LENGTH = 64
HEADERS = {"user-agent": "loopbook", "accept-encoding": "identity"}  # the default user agent describes the machine


@dataclass(frozen=True)
class RemoteFile:
    url: str
    size: int
    etag: str  # for a large file, its SHA-256
    path: Path

    @property
    def partial_path(self) -> Path:
        return self.path.with_name(f"{self.path.name}.{self.etag[:12]}.part")

    @property
    def downloaded_bytes(self) -> int:
        return next((path.stat().st_size for path in (self.path, self.partial_path) if path.exists()), 0)


class ProgressReporter:
    """Prints progress as complete lines, which suit both a log file and the live view."""

    def __init__(self, label: str, total_bytes: int, completed_bytes: int = 0) -> None:
        self.label = label
        self.total_bytes = max(total_bytes, 1)
        self.completed_bytes = completed_bytes
        self._reported_at = time.monotonic()

    @property
    def percentage(self) -> int:
        return 100 * self.completed_bytes // self.total_bytes

    def advance(self, byte_count: int) -> None:
        previous_decile = self.percentage // 10
        self.completed_bytes += byte_count
        interval = 1 if self.percentage // 10 > previous_decile else REPORT_INTERVAL_SECONDS
        if self.completed_bytes == self.total_bytes or time.monotonic() - self._reported_at > interval:
            self._reported_at = time.monotonic()
            print_status(f"  {self.label} {self.percentage}% of {_format_size(self.total_bytes)}")


def print_status(line: str) -> None:
    if sys.stderr:
        print(line, file=sys.stderr, flush=True)


def _format_size(byte_count: int) -> str:
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"


def get_cache_directory() -> Path:
    return get_cache_root() / "models"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an inter-process lock on `directory`. The operating system releases it if the process is killed."""
    from filelock import FileLock, Timeout

    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            print_status("Waiting for another process that is downloading the same model.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        message = f"Cannot write to {directory}: {error.strerror}. Set LOOPBOOK_CACHE to another directory."
        raise LoopbookError(message) from error


def fetch_metadata(repository: str, filename: str, directory: Path) -> RemoteFile:
    """Fetch the metadata of `filename` in `repository`, for a download to `directory`."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        url = hf_hub_url(repository, filename)
        metadata = get_hf_file_metadata(url, headers=HEADERS)
    except Exception as error:  # the exception types depend on the hub client's HTTP library
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, ValueError):
            raise UsageError(
                f"Cannot access {filename} in {repository} on the hub. Check the name; a gated model needs HF_TOKEN."
            ) from error
        raise LoopbookError(f"Cannot reach the hub for {repository}: {error}") from error
    if metadata.size is None or not metadata.etag:
        raise LoopbookError(f"The hub returned no size or checksum for {filename} in {repository}.")
    return RemoteFile(url, metadata.size, "".join(filter(str.isalnum, metadata.etag)), directory / filename)


def download_files(description: str, files: Sequence[RemoteFile], directory: Path, reserved_bytes: int = 0) -> None:
    """Download the missing parts of `files`, if the disk has space for them plus `reserved_bytes`."""
    total_bytes = sum(file.size for file in files)
    downloaded_bytes = sum(file.downloaded_bytes for file in files)
    status = f"Downloading {description}: {_format_size(total_bytes)}, once, to {directory}"
    if downloaded_bytes:
        status += f" ({_format_size(downloaded_bytes)} already downloaded)"
    print_status(status)
    required_bytes = total_bytes - downloaded_bytes + reserved_bytes
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise LoopbookError(
            f"{description} needs {_format_size(required_bytes)} of disk space, and {directory} has "
            f"{_format_size(free_bytes)} free. Free some space, or set LOOPBOOK_CACHE to another directory."
        )
    progress = ProgressReporter("downloaded", total_bytes, downloaded_bytes)
    for file in files:
        if not file.path.exists():
            _download_with_retry(file, progress)


def _download_with_retry(file: RemoteFile, progress: ProgressReporter) -> None:
    file.path.parent.mkdir(parents=True, exist_ok=True)
    file.partial_path.touch()
    failure_count = 0  # consecutive attempts without progress
    reason = "the connection closed early"
    while file.downloaded_bytes < file.size:
        previous_size = file.downloaded_bytes
        try:
            _download_remainder(file, progress)
        except OSError:  # a disk error; network errors have the HTTP library's exception types
            raise
        except Exception as error:
            reason = str(error).partition("\n")[0] or type(error).__name__
        failure_count = 0 if file.downloaded_bytes > previous_size else failure_count + 1
        if failure_count == MAX_ATTEMPTS:
            raise LoopbookError(f"The download of {file.path.name} failed: {reason}. Run again to resume it.")
        time.sleep(failure_count * RETRY_SECONDS)
    if not _verify_download(file):
        file.partial_path.unlink()
        raise LoopbookError(f"The download of {file.path.name} was corrupt, and was deleted. Run again to repeat it.")
    file.partial_path.replace(file.path)


def _download_remainder(file: RemoteFile, progress: ProgressReporter) -> None:
    from huggingface_hub import get_session, get_token

    offset = file.downloaded_bytes
    headers = dict(HEADERS)
    if token := get_token():
        headers["authorization"] = f"Bearer {token}"
    if offset:
        headers["range"] = f"bytes={offset}-"
    with get_session().stream("GET", file.url, headers=headers, follow_redirects=True, timeout=60) as response:
        response.raise_for_status()
        is_resumed = response.status_code == 206
        if not is_resumed:
            progress.completed_bytes -= offset
        with file.partial_path.open("ab" if is_resumed else "wb") as stream:
            for chunk in response.iter_bytes():
                progress.advance(stream.write(chunk))


def _verify_download(file: RemoteFile) -> bool:
    if len(file.etag) != SHA256_HEX_LENGTH:
        return file.downloaded_bytes == file.size
    with file.partial_path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.etag

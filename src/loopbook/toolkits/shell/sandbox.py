"""Builds the bubblewrap command line, which lists everything that a command can access."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import seccomp

MAX_FILE_MB = 1_024

_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_SYSTEM_PATHS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_MASKED_DIRECTORIES = ("/usr/src", "/usr/local/src", "/usr/local/etc")  # may contain projects and settings


@dataclass(frozen=True)
class Mounts:
    """The host directories that the sandbox mounts."""

    root: Path  # where `copy_directory` is mounted, so that absolute paths in the project still work
    copy_directory: Path
    tmp_directory: Path
    etc_directory: Path
    exposed_directories: Sequence[Path]


@cache
def find_bubblewrap() -> str | None:
    """Return the path of bwrap if it works. Many containers forbid the namespaces that it needs."""
    program = shutil.which("bwrap")
    if program is None:
        return None
    try:
        with seccomp.open_filter() as filter_descriptor:
            argv = [program, *_build_isolation_flags(filter_descriptor), "/bin/sh", "-c", ":"]
            probe = subprocess.run(argv, capture_output=True, timeout=30, pass_fds=[filter_descriptor])
    except OSError, subprocess.TimeoutExpired:
        return None
    return program if probe.returncode == 0 else None


def write_etc_files(directory: Path) -> None:
    """Many programs look up `localhost` and their user. The host's own files would disclose other names."""
    directory.mkdir()
    (directory / "hosts").write_text("127.0.0.1 localhost sandbox\n")
    (directory / "passwd").write_text(f"sandbox:x:{os.getuid()}:{os.getgid()}::/tmp:/bin/sh\n")
    (directory / "group").write_text(f"sandbox:x:{os.getgid()}:\n")


def build_environment(exposed_directories: Sequence[Path]) -> dict[str, str]:
    candidates = [directory / name for directory in exposed_directories for name in ("bin", ".bin")]
    program_directories = [str(path) for path in candidates if path.is_dir()]
    return {
        "PATH": ":".join([*program_directories, _DEFAULT_PATH]),
        "HOME": "/tmp",
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def build_command_line(
    bubblewrap: str, command: str, mounts: Mounts, memory_mb: int, filter_descriptor: int
) -> list[str]:
    """Return the argv that runs `command` in the sandbox. This scans the exposed directories, so it blocks."""
    flags = _build_isolation_flags(filter_descriptor)
    flags += [*map(str, _build_mount_flags(mounts)), "--chdir", str(mounts.root)]
    set_limits = f'ulimit -c 0 && ulimit -d {memory_mb * 1_024} && ulimit -f {MAX_FILE_MB * 2_048}; exec "$@"'
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    return [bubblewrap, *flags, "/bin/sh", "-c", set_limits, "sh", shell, "-c", command]


def _build_isolation_flags(filter_descriptor: int) -> list[str]:
    flags = ["--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session", "--hostname", "sandbox"]
    flags += ["--seccomp", str(filter_descriptor)]
    for path in _SYSTEM_PATHS:
        flags += ["--ro-bind-try", path, path]
    return [*flags, "--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]


def _build_mount_flags(mounts: Mounts) -> list[str | Path]:
    flags: list[str | Path] = []
    masked_directories = [path for path in _MASKED_DIRECTORIES if os.path.isdir(path)]
    for path in masked_directories:
        flags += ["--tmpfs", path]
    for file in mounts.etc_directory.iterdir():
        flags += ["--ro-bind", file, f"/etc/{file.name}"]
    flags += ["--bind", mounts.tmp_directory, "/tmp"]
    flags += ["--bind", mounts.tmp_directory, "/dev/shm"]
    flags += ["--bind", mounts.copy_directory, mounts.root]
    for directory in mounts.exposed_directories:
        flags += ["--ro-bind", directory, directory]
    # A read-only mount still allows a connection to a socket and a write to a FIFO, and both reach host processes.
    for path in _find_special_files(mounts.exposed_directories):
        flags += ["--ro-bind", os.devnull, path]
    # These are tmpfs mounts, whose memory no limit counts.
    for path in {"/", "/dev", *masked_directories} - {str(mounts.root)}:
        flags += ["--remount-ro", path]
    return flags


def _find_special_files(directories: Sequence[Path]) -> Iterator[str]:
    """Yield the sockets, FIFOs and devices under `directories`."""
    pending = list(map(str, directories))
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif not (entry.is_symlink() or entry.is_file()):
                    yield entry.path

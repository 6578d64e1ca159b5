import platform
import shutil
import subprocess
import sys

import pytest

from loopbook.toolkits.shell import sandbox

SYSTEM_PYTHON = shutil.which("python3", path="/usr/local/bin:/usr/bin")

pytestmark = [
    pytest.mark.skipif(not sandbox.find_bubblewrap(), reason="needs bubblewrap and user namespaces"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="uses the system call numbers of x86-64"),
    pytest.mark.skipif(not SYSTEM_PYTHON, reason="needs a Python that is visible in the sandbox"),
]

ADD_KEY_SCRIPT = """
import ctypes

ADD_KEY = 248
SESSION_KEYRING = -3
ctypes.CDLL(None).syscall(ADD_KEY, b"user", b"name", b"value", ctypes.c_size_t(5), SESSION_KEYRING)
"""

# The host process joins a new, empty session keyring, so the test does not touch the user's.
HOST_SCRIPT = """
import asyncio, ctypes, sys
from loopbook.toolkits.shell import shell_tool

KEYCTL = 250
JOIN_SESSION_KEYRING = 1
READ = 11
syscall = ctypes.CDLL(None).syscall
keyring = syscall(KEYCTL, JOIN_SESSION_KEYRING, None)
if keyring < 0:
    sys.exit(77)
print(asyncio.run(shell_tool()(sys.argv[1])))
print("keyring size:", syscall(KEYCTL, READ, keyring, None, ctypes.c_size_t(0)))
"""


def test_command_cannot_change_the_session_keyring_of_the_host_process(root, write_files):
    write_files({"add_key.py": ADD_KEY_SCRIPT})
    argv = [sys.executable, "-c", HOST_SCRIPT, f"{SYSTEM_PYTHON} add_key.py"]
    host = subprocess.run(argv, cwd=root, capture_output=True, text=True)
    if host.returncode == 77:
        pytest.skip("keyrings are unavailable")
    assert host.stdout == "[Exit status 0]\nkeyring size: 0\n", host.stderr

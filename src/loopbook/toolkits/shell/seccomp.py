"""The sandbox's seccomp filter. It blocks the kernel keyring, which namespaces do not isolate from the host."""

import errno
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

# The number of add_key by AUDIT_ARCH value. The next two numbers are request_key and keyctl.
_ADD_KEY_NUMBERS = {
    0xC000003E: 248,  # x86-64
    0x40000003: 286,  # i386
    0xC00000B7: 217,  # aarch64
    0x40000028: 309,  # arm
    0xC00000F3: 217,  # riscv64
    0xC0000015: 269,  # ppc64le
    0x80000016: 278,  # s390x
}
_X32_SYSCALL_BIT = 0x40000000

# Offsets in struct seccomp_data, return values, and classic BPF opcodes.
_NUMBER_OFFSET = 0
_ARCHITECTURE_OFFSET = 4
_ALLOW = 0x7FFF0000
_FAIL_WITH_ENOSYS = 0x00050000 | errno.ENOSYS
_LOAD = 0x20
_AND = 0x54
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_GREATER = 0x25
_JUMP_IF_AT_LEAST = 0x35
_RETURN = 0x06


@contextmanager
def open_filter() -> Iterator[int]:
    """Yield a file descriptor from which one `bwrap --seccomp` process can read the filter."""
    read_descriptor, write_descriptor = os.pipe()
    try:
        with open(write_descriptor, "wb") as pipe:
            pipe.write(_build_program())
        yield read_descriptor
    finally:
        os.close(read_descriptor)


def _build_program() -> bytes:
    """On an unlisted architecture every system call fails, so `find_bubblewrap` reports that there is no sandbox."""
    program = [_encode_instruction(_LOAD, _ARCHITECTURE_OFFSET)]
    for architecture, add_key_number in _ADD_KEY_NUMBERS.items():
        checks = [
            _encode_instruction(_LOAD, _NUMBER_OFFSET),
            _encode_instruction(_AND, 0xFFFFFFFF ^ _X32_SYSCALL_BIT),
            _encode_instruction(_JUMP_IF_AT_LEAST, add_key_number, skip_if_false=2),
            _encode_instruction(_JUMP_IF_GREATER, add_key_number + 2, skip_if_true=1),
            _encode_instruction(_RETURN, _FAIL_WITH_ENOSYS),
            _encode_instruction(_RETURN, _ALLOW),
        ]
        program += [_encode_instruction(_JUMP_IF_EQUAL, architecture, skip_if_false=len(checks)), *checks]
    program.append(_encode_instruction(_RETURN, _FAIL_WITH_ENOSYS))
    return b"".join(program)


def _encode_instruction(opcode: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", opcode, skip_if_true, skip_if_false, operand)

"""Runs a command under a seccomp filter that fails ptrace and process_vm_readv, as a container's may."""

import ctypes
import errno
import os
import platform
import struct
import sys

# These are the numbers of the two system calls, by machine.
PTRACE = {"x86_64": 101, "aarch64": 117}
PROCESS_VM_READV = {"x86_64": 310, "aarch64": 270}

# These are the operations of a BPF program, and what a seccomp filter can return.
LOAD = 0x20
JUMP_IF_EQUAL = 0x15
RETURN = 0x06
ALLOW = 0x7FFF0000
FAIL_WITH_ERRNO = 0x00050000
SYSCALL_NUMBER_OFFSET = 0

PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2


def instruction(operation, value, skip_if_true=0):
    """Returns a `struct sock_filter`."""
    skip_if_false = 0
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)


def filter_instructions():
    machine = platform.machine()
    # Both jumps lead to the last instruction.
    return [
        instruction(LOAD, SYSCALL_NUMBER_OFFSET),
        instruction(JUMP_IF_EQUAL, PTRACE[machine], skip_if_true=2),
        instruction(JUMP_IF_EQUAL, PROCESS_VM_READV[machine], skip_if_true=1),
        instruction(RETURN, ALLOW),
        instruction(RETURN, FAIL_WITH_ERRNO | errno.EPERM),
    ]


def install_filter(instructions):
    prctl = ctypes.CDLL(None).prctl

    # Without this, only a privileged process may install a filter.
    on = ctypes.c_ulong(1)
    unused = ctypes.c_ulong(0)
    status = prctl(PR_SET_NO_NEW_PRIVS, on, unused, unused, unused)
    assert status == 0

    code = ctypes.create_string_buffer(b"".join(instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))  # This is a `struct sock_fprog`.
    status = prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program)
    assert status == 0


if __name__ == "__main__":
    install_filter(filter_instructions())
    command = sys.argv[1:]
    os.execvp(command[0], command)

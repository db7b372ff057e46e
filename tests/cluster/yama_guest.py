"""A virtual machine whose kernel has Yama, in which a command runs as an ordinary user.

It has no network and no disk, and needs no KVM. It sees the host's programs, this Python and this
repository, read-only and at their usual paths. To run a command there by hand, after `make test-cluster`:

    .venv/bin/python tests/cluster/yama_guest.py .venv/bin/flightrec doctor
"""

import compileall
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GUEST = ROOT / "build" / "guest"  # prepare_guest fills it.
DEADLINE_S = 1200

# The guest's clock advances by 1 ns for each instruction. So a slow or busy host makes the run
# take longer, but does not make flightrec miss its deadlines.
CLOCK = ["-icount", "shift=0"]

# The guest's kernel ends qemu if it panics, and leaves out protections that only cost time here.
KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0"

INIT = """\
#!/busybox sh
# If any step fails, this script ends, the kernel panics, and qemu exits.
set -e

# The kernel brings a /root of its own, which is private.
/busybox chmod 755 /root
/busybox mkdir -p /proc /sys /dev /tmp /var/tmp /run /empty
/busybox chmod 1777 /tmp /var/tmp
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox mount -t devtmpfs dev /dev
/busybox mkdir /dev/shm
/busybox mount -t tmpfs shm /dev/shm
/busybox ln -s /proc/self/fd /dev/fd
/busybox ip link set lo up
/busybox hostname localhost

/busybox mkdir -p /usr/lib/modules
/busybox ln -s usr/bin usr/sbin usr/lib usr/lib64 /
/busybox mv /modules "/lib/modules/$(/busybox uname -r)"
/busybox depmod
/busybox modprobe -a virtio_pci 9pnet_virtio 9p overlay

# The overlay gives the folder the permissions of /empty, and its parents are made anew.
# So the user can reach it even where, on the host, only its owner can.
share() {{
    /busybox mkdir -p "/host/$1" "$2"
    /busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 "$1" "/host/$1"
    /busybox mount -t overlay -o "ro,lowerdir=/empty:/host/$1" overlay "$2"
}}
{shares}

echo 1 > /proc/sys/kernel/yama/ptrace_scope
cd {root}
status=0
/usr/bin/setpriv --reuid=65534 --regid=65534 --clear-groups \\
    /usr/bin/env -i PATH=/usr/bin HOME=/tmp LANG=C.UTF-8 {command} || status=$?
echo "The guest's command exited with status $status."
/busybox poweroff -f
"""


def run(command, folder, also_share=()):
    """Returns the command's exit status, or None if the guest failed. The console goes to standard output."""
    assert (GUEST / "vmlinuz").exists(), "The guest has no kernel yet. `make test-cluster` fetches one."
    _compile_flightrec()
    shared = _shared_folders(also_share)
    init_script = _init_script(command, shared)
    archive = _pack_initramfs(folder, init_script)

    console = folder / "console.txt"
    console.touch()
    qemu = _qemu_command(archive, shared, console)
    try:
        subprocess.run(qemu, stdin=subprocess.DEVNULL, timeout=DEADLINE_S, check=True)
    finally:
        output = console.read_text(errors="replace")
        print(output)

    ending = re.search(r"The guest's command exited with status (\d+)", output)
    if ending is None:
        return None
    return int(ending.group(1))


def _compile_flightrec():
    """Saves flightrec's bytecode. The guest cannot, so each of its processes would compile every module again."""
    for package in ROOT.glob("*/__init__.py"):
        compileall.compile_dir(package.parent, quiet=2)


def _shared_folders(extra):
    """Returns the folders that the guest needs, without those that lie inside another."""
    wanted = set()
    for name in ("/usr", "/etc", ROOT, sys.prefix, sys.base_prefix, *extra):
        # A folder that is reached through a link is needed under both of its paths.
        wanted.add(Path(name))
        wanted.add(Path(name).resolve())
    outermost = [path for path in wanted if wanted.isdisjoint(path.parents)]
    return sorted(outermost)


def _mount_tag(number):
    """Returns the name by which qemu and the guest both know a shared folder."""
    return f"folder{number}"


def _init_script(command, shared):
    shares = []
    for number, path in enumerate(shared):
        shares.append(shlex.join(["share", _mount_tag(number), str(path)]))
    return INIT.format(
        shares="\n".join(shares),
        root=shlex.quote(str(ROOT)),
        command=shlex.join(command),
    )


def _pack_initramfs(folder, init_script):
    """Returns an archive of the guest's first files, with the script as its /init."""
    files = folder / "initramfs"
    shutil.copytree(GUEST / "initramfs", files)
    (files / "init").write_text(init_script)
    (files / "init").chmod(0o755)

    names = [str(path.relative_to(files)) for path in sorted(files.rglob("*"))]
    archive = folder / "initramfs.cpio"
    subprocess.run(
        [files / "busybox", "cpio", "-o", "-H", "newc", "-F", archive],
        cwd=files,
        input="\n".join(names),
        text=True,
        capture_output=True,
        check=True,
    )
    return archive


def _qemu_command(archive, shared, console):
    command = ["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-nic", "none"]
    command += ["-accel", "tcg", *CLOCK, "-m", "2G"]
    command += ["-kernel", GUEST / "vmlinuz", "-initrd", archive]
    command += ["-append", KERNEL_OPTIONS]
    command += ["-serial", f"file:{console}"]
    for number, path in enumerate(shared):
        options = [
            "local",
            f"path={path}",
            f"mount_tag={_mount_tag(number)}",
            "security_model=none",
            "readonly=on",
            "multidevs=remap",
        ]
        command += ["-virtfs", ",".join(options)]
    return command


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        status = run(sys.argv[1:], Path(temporary))
    sys.exit(1 if status is None else status)

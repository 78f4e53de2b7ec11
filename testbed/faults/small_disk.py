"""A real disk that a test can fill: a small tmpfs, which only the commands that are run through it have mounted."""

import errno
import shutil
import subprocess
from pathlib import Path

_UNSHARE = ("unshare", "--user", "--map-root-user", "--mount")
_MOUNT = 'mount -t tmpfs -o size="$1" small "$0" && echo mounted && exec cat'


def can_mount():
    """Some systems let no ordinary user make a mount namespace."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        return False
    return subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0


class SmallDisk:
    def __init__(self, mount_point, megabytes):
        self.path = mount_point
        self._size = f"{megabytes}m"

    def __enter__(self):
        self.path.mkdir()
        command = [*_UNSHARE, "sh", "-c", _MOUNT, self.path, self._size]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"mounted\n"
        pid = str(self._holder.pid)
        self.from_outside = Path("/proc", pid, "root", self.path.relative_to("/"))
        """For plain files. SQLite would resolve the link, and miss the disk."""
        self.enter = ("nsenter", "--target", pid, "--user", "--mount", "--preserve-credentials")
        """Goes before a command that uses `path`."""
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    def fill(self):
        """To the last byte."""
        assert shutil.disk_usage(self.from_outside).total < 1 << 28, "that is not the small disk"
        with (self.from_outside / "filler").open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def clear(self):
        (self.from_outside / "filler").unlink()

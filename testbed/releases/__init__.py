"""Each release's own code, as the wheel that was built from its commit, to run beside today's."""

import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

WHEELS = {path.name.split("-")[1]: path for path in sorted(Path(__file__).parent.glob("*.whl"))}


@dataclass(frozen=True)
class Release:
    """Its packages hide the installed ones, and share their dependencies."""

    packages: Path
    version: str = "today's"

    @classmethod
    def unpacked(cls, version, folder):
        with zipfile.ZipFile(WHEELS[version]) as wheel:
            wheel.extractall(folder)
        return cls(Path(folder), version)

    def python(self, *arguments, **options):
        """Python puts its working folder first on its path, so that is the release's too."""
        environment = os.environ | {"PYTHONPATH": str(self.packages)}
        return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=self.packages, env=environment, **options)


TODAY = Release(Path(__file__).parents[2])

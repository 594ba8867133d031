"""Finding, installing and building the programs that a run needs."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from .lab import BENCH, BenchError, output_of, require

DEBIAN_PACKAGES = {"wrk": "wrk", "nginx": "nginx", "postgres": "postgresql"}


def _search(program: str) -> str | None:
    # Debian keeps nginx and the PostgreSQL server off an ordinary user's PATH.
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    return shutil.which(program, path=os.pathsep.join([*map(str, postgres), *os.get_exec_path(), "/usr/sbin"]))


def find(program: str) -> str:
    path = _search(program)
    if path is None:
        raise BenchError(f"{program} is not installed")
    return path


def install(programs: set[str]) -> None:
    packages = sorted(DEBIAN_PACKAGES[program] for program in programs if not _search(program))
    if not packages:
        return
    require(_search("apt-get") is not None, f"install these first: {' '.join(packages)}")
    print(f"Installing {' '.join(packages)}", flush=True)
    apt = ["apt-get"] if os.geteuid() == 0 else [find("sudo"), "apt-get"]
    for command in ([*apt, "update"], [*apt, "install", "-y", "--no-install-recommends", *packages]):
        require(subprocess.run(command, check=False).returncode == 0, f"`{' '.join(command)}` failed")


def build() -> Path:
    cargo = find("cargo")
    built = subprocess.run([cargo, "build", "--release"], cwd=BENCH.parent, check=False)
    require(built.returncode == 0, "`cargo build --release` failed")
    metadata = output_of([cargo, "metadata", "--no-deps", "--format-version=1"], cwd=BENCH.parent)
    return Path(json.loads(metadata)["target_directory"]) / "release" / "atmost"


def require_disk(folder: Path) -> str:
    """Returns the folder's filesystem, refusing those where fsync costs nothing."""
    require(folder.is_dir(), f"{folder} is not a folder")
    filesystem = output_of(["df", "--output=fstype", folder]).split()[-1]
    require(filesystem not in ("tmpfs", "ramfs"), f"{folder} is in memory; give --scratch a folder on disk")
    return filesystem


def machine() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else os.uname().machine})"

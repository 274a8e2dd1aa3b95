"""Runs scripts under a release, which is taken from the git history.

A test module gets a fixture with `release = released.release`. That one is 0.1, `release_02` is
0.2, and `each_release` gives each in turn.
"""

import compileall
import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from support import ROOT

COMMITS = {"0.1": "a7cbe47", "0.2": "7d02ecc"}
_CONTENTS = "secure_agg", "federating_strategies", "crypto", "pyproject.toml"

# Runs a script, and fails if any of the project's code or entry points came from elsewhere.
_LAUNCHER = """
import gc, runpy, sys
from importlib import metadata
from pathlib import Path

folder, sys.argv = Path(sys.argv[1]), sys.argv[2:]
points = metadata.entry_points(group="secure_agg.protocols")
homes = [p.dist.locate_file("") for p in points if p.dist.name == "secure-agg"]
assert homes == [folder] * 3, f"the entry points are not the release's: {homes}"
import secure_agg
gc.freeze()
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    for name, module in list(sys.modules.items()):
        if name.startswith(("secure_agg", "federating_strategies")):
            assert Path(module.__file__).is_relative_to(folder), f"{module} is not the release's"
"""


class Release:
    def __init__(self, version, folder):
        self.version, self.folder = version, folder

    def start(self, script, *arguments, cwd=None):
        """Starts a script file, with pipes for its output. The caller ends the process."""
        path = os.pathsep.join(map(str, [self.folder, self.folder / "crypto"]))
        command = sys.executable, "-P", "-c", _LAUNCHER, self.folder, script, *arguments
        return subprocess.Popen(
            [*map(str, command)],
            cwd=cwd,
            env={**os.environ, "PYTHONPATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, script, *arguments, cwd=None):
        """Runs a script file to its end, and returns what it printed."""
        with self.start(script, *arguments, cwd=cwd) as process:
            try:
                out, err = process.communicate(timeout=120)
            finally:
                process.kill()
        assert process.returncode == 0, out + err
        return out


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return _unpacked("0.1", tmp_path_factory)


@pytest.fixture(scope="session")
def release_02(tmp_path_factory):
    return _unpacked("0.2", tmp_path_factory)


@pytest.fixture(scope="session", params=list(COMMITS))
def each_release(request, tmp_path_factory):
    return _unpacked(request.param, tmp_path_factory)


def _unpacked(version, tmp_path_factory):
    git, commit = ("git", "-C", ROOT), COMMITS[version]
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip(f"release {commit} comes from the git history, and this copy has none")
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        pytest.skip(f"this copy's git history does not reach release {commit}")
    folder = tmp_path_factory.mktemp("release")
    archive = folder / "release.tar"
    subprocess.run([*git, "archive", "--output", archive, commit, *_CONTENTS], check=True)
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    _register(folder)
    compileall.compile_dir(folder, quiet=1)  # Many processes will import it.
    return Release(version, folder)


def _register(folder):
    """Writes the release's metadata. Being first on the path, it hides the installed copy's."""
    project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    info = folder / f"secure_agg-{project['version']}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n"
    )
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (info / "entry_points.txt").write_text("\n".join(lines) + "\n")

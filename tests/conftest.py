import dataclasses
import functools
import gc
import os
import signal
from pathlib import Path

import pytest
import typer
from hypothesis import HealthCheck, settings

from deployment import Deployment
from secure_agg._cli.main import run

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and the tests' commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The tests start hundreds of processes, and in each an idle thread of OpenBLAS would spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Typer builds every command anew for each call, and the tests make thousands in one process.
typer.main.get_command = functools.cache(typer.main.get_command)


def pytest_collection_finish():
    """Spares each later search for garbage the objects of TensorFlow, JAX and the tests."""
    gc.freeze()


@dataclasses.dataclass
class Finished:
    status: int
    out: str
    err: str

    def refuses(self, *words):
        """Whether the command ended with status 2 and one line that holds all these words."""
        lines = self.err.splitlines()
        return self.status == 2 and len(lines) == 1 and all(word in lines[0] for word in words)

    def keeps_its_result(self, cause):
        """Whether it ended with status 3, and names this cause and a copy, which is removed."""
        kept = Path(self.err.rpartition(" is kept as ")[2].strip())
        found = self.status == 3 and cause in self.err and kept.is_file()
        if found:
            kept.unlink()
            kept.parent.rmdir()
        return found


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        return Finished(run([str(argument) for argument in arguments]), *capsys.readouterr())

    return call


@pytest.fixture
def deployment(tmp_path):
    with Deployment(tmp_path) as made:
        yield made

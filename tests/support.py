"""What many test files share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import secure_agg as sa

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "secure_agg"]
PROTOCOLS = {
    "pairwise": "pairwise",
    "active": sa.Pairwise(max_corrupt=0, active=True),
    "two-server": "two-server",
    "paillier": sa.Paillier(key_bits=2048),
}
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path


def python(*arguments, cwd=None, **environment):
    """Runs a Python process to its end, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

"""The package installs and runs outside the checkout, and another can add a protocol."""

import subprocess

import pytest

from support import ROOT, python

INSTALL = "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"
PACKAGES = ["secure_agg", "federating_strategies", "secure_agg_crypto"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_elsewhere(source, tmp_path):
    if source == "wheel":
        python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
        requirement = f"git+{(tmp_path / 'clone').as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    site = tmp_path / "site"
    python(*INSTALL, "--target", site, requirement)
    assert all((site / package / "py.typed").exists() for package in PACKAGES)
    script = (
        "import sys, secure_agg as sa; sa.Server, sa.RemoteExecutor\n"
        f"assert all(sys.modules[p].__file__.startswith({str(site)!r}) for p in {PACKAGES})\n"
        "print(sa.secure_sum([1, 2, 3], protocol='two-server').value)"
    )
    assert python("-c", script, cwd=tmp_path, PYTHONPATH=str(site)) == "6\n"
    command = site / "bin/secure-agg", "simulate", "--clients", 3, "--values", 2
    assert "3 of 3" in python(*command, cwd=tmp_path, PYTHONPATH=str(site))


PLUGIN_USER = """
import pathlib, sys, pytest, secure_agg as sa
from deployment import CLIENTS, Deployment

assert sa.secure_sum([1, -2, 30], protocol="chain").value == 29
with pytest.raises(sa.TooFewClientsError):
    sa.secure_sum([1, 2, 3, 4], protocol="chain", dropouts={0: "before_upload"})
with Deployment(pathlib.Path()) as parties:
    with pytest.raises(sa.InputError, match="does not allow"):
        parties.server(protocol="chain")
    parties.roster.write_text(parties.roster.read_text().replace('"paillier"', '"chain"'))
    for name in CLIENTS:
        parties.join(name, 5)
    print("sum:", parties.server(protocol="chain").sum(like=0).value)
"""


def test_a_protocol_from_a_separate_package(tmp_path):
    python(*INSTALL, "--target", tmp_path / "site", ROOT / "examples/chain_protocol")
    path = f"{tmp_path / 'site'}:{ROOT / 'tests'}"
    assert "sum: 20" in python("-c", PLUGIN_USER, cwd=tmp_path, PYTHONPATH=path)

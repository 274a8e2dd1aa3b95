"""The package installs and runs outside the checkout, and another can add a protocol."""

import platform
import runpy
import subprocess
import sysconfig

import pytest
from packaging import tags

from secure_agg_crypto.vectors import kernel
from support import ROOT, python

INSTALL = "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"
INSTALL += "--no-cache-dir", "--no-compile"
PACKAGES = ["secure_agg", "federating_strategies", "secure_agg_crypto"]


@pytest.mark.parametrize("compiler", [True, False], ids=["compiler", "no compiler"])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_it_installs_and_runs_elsewhere(source, compiler, tmp_path, monkeypatch):
    if compiler and not kernel.LEVELS:
        pytest.skip("the kernel does not build here")
    monkeypatch.delenv(kernel.VARIABLE, raising=False)
    if not compiler:
        monkeypatch.setenv("CC", str(tmp_path / "absent"))
    if source != "git":
        python("-m", "build", "--no-isolation", f"--{source}", "--outdir", tmp_path / "dist", ROOT)
        (requirement,) = (tmp_path / "dist").iterdir()
        assert "manylinux" not in requirement.name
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
    version = python(site / "bin/secure-agg", "--version", cwd=tmp_path, PYTHONPATH=str(site))
    assert ("route: compiled kernel" if compiler else "the kernel is not built") in version


@pytest.mark.parametrize(
    ("version", "machine", "tag"),
    [("14.6.1", "arm64", "macosx_14_0_arm64"), ("10.15.7", "x86_64", "macosx_10_15_x86_64")],
)
def test_the_wheel_of_a_mac_has_a_tag_that_it_installs(version, machine, tag, monkeypatch):
    hook = runpy.run_path(ROOT / "hatch_build.py")
    major, minor, _ = version.split(".")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "mac_ver", lambda: (version, ("", "", ""), machine))
    monkeypatch.setattr(sysconfig, "get_platform", lambda: f"macosx-{major}.{minor}-{machine}")
    assert hook["platform_tag"]() == tag
    assert tag in tags.mac_platforms((int(major), int(minor)), machine)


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

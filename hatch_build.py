"""Builds the kernel against Python's stable ABI. With no compiler the package goes without it."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging import tags

FOLDER = Path("crypto/secure_agg_crypto/vectors")
NAME = "_kernel.abi3.so"
# Fused multiply-adds would round differently from NumPy, whose bytes the kernel must give.
FLAGS = "-std=gnu11 -O3 -ffp-contract=off -fno-trapping-math -fPIC -fvisibility=hidden -shared"


def compile_kernel(root: Path, out: Path, *more: str) -> None:
    default = shlex.split(sysconfig.get_config_var("CC") or "cc")
    compiler = shlex.split(os.environ.get("CC", "")) or (
        default if shutil.which(default[0]) else ["cc"]
    )
    linking = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-lm"]
    sources = [str(path) for path in sorted((root / FOLDER / "kernel_source").glob("*.c"))]
    include = f"-I{sysconfig.get_paths()['include']}"
    command = [*compiler, *FLAGS.split(), *more, include, *sources, *linking, "-o", str(out)]
    subprocess.run(command, check=True)


def platform_tag() -> str:
    """This machine's best tag, bar those that promise to run on other Linux systems too."""
    return next(tag for tag in tags.platform_tags() if not tag.startswith(("many", "musl")))


class KernelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        root, built = Path(self.root), Path(self._scratch.name, NAME)
        in_place = root / FOLDER / NAME
        if version == "editable":
            in_place.unlink(missing_ok=True)
        try:
            compile_kernel(root, built)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"secure-agg goes without its kernel, and is slower: {error}")
            return
        if version == "editable":
            shutil.move(built, in_place)
            return
        build_data.update(pure_python=False, tag=f"cp311-abi3-{platform_tag()}")
        build_data["force_include"][str(built)] = f"secure_agg_crypto/vectors/{NAME}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


if __name__ == "__main__":  # OUT [FLAG...], for the sanitizers.
    compile_kernel(Path(__file__).parent, Path(sys.argv[1]), *sys.argv[2:])

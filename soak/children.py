"""Child processes that report in lines of JSON, and end with their parent."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any, cast

_PARENT = "SOAK_PARENT"


class Child:
    """`python -m module arguments` in `folder`, with its standard error in NAME.log."""

    def __init__(self, folder: Path, name: str, module: str, *arguments: object) -> None:
        self._log = folder / f"{name}.log"
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        environment |= {_PARENT: str(os.getpid()), "TMPDIR": str(folder)}
        environment |= {"PYTHONPATH": str(Path(__file__).parents[1]), "OPENBLAS_NUM_THREADS": "1"}
        with self._log.open("ab") as log:
            # In a group of its own a child misses Ctrl-C, and is hung up if orphaned while frozen.
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, *map(str, arguments)],
                cwd=folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                process_group=0,
            )
        self._input = cast("IO[bytes]", self.process.stdin)
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def send(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` then finds that it has ended.
            self._input.write(f"{line}\n".encode())
            self._input.flush()

    def receive(self, seconds: float) -> Any:
        """The next reply, or None if the child has ended."""
        try:
            return self._replies.get(timeout=seconds)
        except queue.Empty:
            raise TimeoutError(f"{self._log.stem} said nothing for {seconds:.0f} s") from None

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(BrokenPipeError):
            self._input.close()

    def last_words(self) -> str:
        lines = self._log.read_text(errors="replace").splitlines()[-5:]
        return f"{self._log.stem} (exit status {self.process.poll()}): {lines}"

    def _read(self) -> None:
        with cast("IO[bytes]", self.process.stdout) as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._replies.put(json.loads(line))
        self._replies.put(None)


def reply(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def end_with_parent() -> None:
    parent = int(os.environ[_PARENT])

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

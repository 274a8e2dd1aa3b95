"""Sees to it that a server may open a connection, and a temporary file, for each member."""

import contextlib
import os
import sys

from secure_agg_crypto.errors import InputError

_SPARE = 32
"""For gRPC itself, the round record, the output, and members that redial."""


def make_room_for(members: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = members + _SPARE
    with contextlib.suppress(OSError):
        needed += len(os.listdir("/dev/fd"))
    wanted = needed + 2 * members + _SPARE
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return
    with contextlib.suppress(OSError, ValueError):
        raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    if soft < needed:
        raise InputError(
            f"this process may open only {soft} files, and {members} members need at least "
            f"{needed}; raise the limit to {wanted} (ulimit -n, or LimitNOFILE in systemd)"
        )

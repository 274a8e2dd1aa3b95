"""The `roster` command."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from secure_agg._cli.absences import describe_absences
from secure_agg._parties import rotations
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import replacing
from secure_agg_crypto.identity import key_files, toml_files
from secure_agg_crypto.identity.floors import Floors
from secure_agg_crypto.identity.identities import PublicIdentity, checked_name
from secure_agg_crypto.identity.roster import Roster, check_distinct
from secure_agg_crypto.parties import placement_of
from secure_agg_crypto.protocols.interface import resolve
from secure_agg_crypto.protocols.pairwise.parameters import Allowance

Source = tuple[str, PublicIdentity]
"""A member, and the file that it came from."""
_PROTOCOLS = (*Floors.protocols, "all-or-nothing", "prio3")
"""What a new roster allows. The default list is in the digests of old rosters, and so stays."""


def roster(
    clients: Annotated[
        list[Path] | None, Argument(metavar="CLIENT.pub...", help="The clients to add.")
    ] = None,
    server: Annotated[Path | None, Option(metavar="S.pub", help="The server's public key.")] = None,
    aggregator: Annotated[
        Path | None, Option(metavar="A.pub", help="For two-server, paillier and prio3.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Without it, only print.")] = None,
    source: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Start from this roster.")
    ] = None,
    remove: Annotated[list[str] | None, Option(metavar="NAME", help="Drop a member.")] = None,
    rotate: Annotated[
        list[Path] | None, Option(metavar="NEW.pub", help="Replace the key of its namesake.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option("--allow-protocol", metavar="NAME", help="Have members accept this one too."),
    ] = None,
    min_clients: Annotated[int | None, Option(help="Floor: fewest inputs in a sum.")] = None,
    threshold: Annotated[int | None, Option(help="Floor: least pairwise threshold.")] = None,
    max_corrupt: Annotated[float | None, Option(help="Floor: share that may collude.")] = None,
) -> None:
    """Write or change the roster of pinned identities, and print fingerprints to compare.

    It also says how many clients may be absent under each protocol. A roster that is rewritten
    keeps its floors, and one that was edited by hand is first kept as FILE.bak.
    """
    old = Roster.load(source) if source else None
    groups: dict[str, list[Source]] = {"server": [], "aggregator": [], "clients": []}
    for party, member in (old.members if old else {}).items():
        groups[placement_of(party)].append((str(source), member))
    for name in remove or ():
        _replace(groups, name, [])
    for path in rotate or ():
        _replace(groups, _read(path)[1].name, [_read(path)])
    for role, given in (("server", server), ("aggregator", aggregator)):
        groups[role] = [_read(given)] if given else groups[role]
    groups["clients"] += map(_read, clients or ())
    if not groups["server"] or not groups["clients"]:
        raise InputError("a roster needs --server and the clients' .pub files, or --from")
    check_distinct(member for group in groups.values() for member in group)

    replaced = _roster_at(out) if out and out.exists() else None
    known = old or replaced
    floors = known.floors if known else Floors(protocols=_PROTOCOLS)
    changes = {"min_clients": min_clients, "threshold": threshold, "max_corrupt": max_corrupt}
    given_floors: dict[str, Any] = {k: v for k, v in changes.items() if v is not None}
    allowed = dict.fromkeys([*floors.protocols, *(resolve(name).name for name in allow or ())])
    floors = dataclasses.replace(floors, protocols=tuple(allowed), **given_floors)
    if known is None and min_clients is None:
        least = max(floors.min_clients, _safe_cohort(len(groups["clients"]), floors))
        floors = dataclasses.replace(floors, min_clients=least)
    new = Roster(
        groups["server"][0][1],
        groups["aggregator"][0][1] if groups["aggregator"] else None,
        tuple(member for _, member in groups["clients"]),
        floors,
    )
    rotated = _rotated(new, known)
    if out is not None:
        earlier = rotations.noted(source or out, new.members.values())
        notes = rotations.notes(x for x in new.members.values() if x in rotated or x in earlier)
        _save(new.to_toml() + notes, out, replaced)
    _show(new)
    for member in rotated:
        print(f"warning: {member.name} has a new key; {rotations.EMPTY_RECORD}", file=sys.stderr)
    for line in describe_absences(new):
        print(line, file=sys.stderr)
    if out is None and (old is None or new.to_toml() != old.to_toml()):
        print("not saved: give --out FILE to write this roster", file=sys.stderr)


def _safe_cohort(clients: int, floors: Floors) -> int:
    """The smallest sum that holds two honest inputs, whichever clients collude with the server."""
    return Allowance.of(clients, floors.max_corrupt, 0).corrupt + 2


def _rotated(new: Roster, old: Roster | None) -> list[PublicIdentity]:
    before = {member.name: member for member in (old.members.values() if old else ())}
    return [member for member in new.members.values() if before.get(member.name, member) != member]


def _read(path: Path) -> Source:
    return str(path), key_files.load_public(path)


def _replace(groups: dict[str, list[Source]], name: str, new: list[Source]) -> None:
    for group in groups.values():
        for index, (_, member) in enumerate(group):
            if member.name == checked_name(name):
                group[index : index + 1] = new
                return
    raise InputError(f"the roster given with --from has no member named {name!r}")


def _roster_at(path: Path) -> Roster:
    try:
        return Roster.load(path)
    except InputError as error:
        raise InputError(f"{error}; so it is not overwritten") from None


def _as_written(found: Roster, path: Path) -> str:
    return found.to_toml() + rotations.notes(rotations.noted(path, found.members.values()))


def _save(new: str, path: Path, replaced: Roster | None) -> None:
    if replaced is not None and (text := toml_files.read_text(path)) != _as_written(replaced, path):
        backup = Path(f"{path}.bak")
        with replacing(backup) as partial:
            partial.write_text(text, encoding="utf-8")
        print(f"kept the edited roster, with its comments, as {backup}", file=sys.stderr)
    with replacing(path) as partial:
        partial.write_text(new, encoding="utf-8")


def _show(shown: Roster) -> None:
    for party, member in shown.members.items():
        print(f"{member.fingerprint}  {placement_of(party).removesuffix('s'):10}  {member.name}")
    floors = dataclasses.asdict(shown.floors)
    print("floors:", ", ".join(f"{k}={v}" for k, v in floors.items() if v is not None))
    print(f"{shown.fingerprint}  the whole roster")
    if len(shown.clients) < shown.floors.min_clients:
        print(f"warning: a round needs {shown.floors.min_clients} clients", file=sys.stderr)
    if shown.aggregator and shown.floors.min_clients < (
        safe := _safe_cohort(len(shown.clients), shown.floors)
    ):
        print(
            f"warning: with an aggregator, --max-corrupt needs --min-clients {safe}",
            file=sys.stderr,
        )

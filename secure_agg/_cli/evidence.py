"""Shows and verifies what a collection's server has signed, for `log`."""

from pathlib import Path
from typing import Any

from secure_agg._cli import report_folder, signed_results
from secure_agg._cli.party import read_start
from secure_agg._cli.report_folder import SIGNED_FILES
from secure_agg._cli.subject import Subject
from secure_agg._parties.collected.sharing import REJECTED
from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.identity.evidence import MAX_BYTES, Evidence
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.terms.fingerprints import fingerprint


def read(path: Path) -> bytes:
    return read_start(path, MAX_BYTES + 1)


def checked(text: bytes, roster: Roster | None) -> dict[str, Any]:
    """A kept statement, or what is wrong with it, as `log --json` gives it."""
    try:
        evidence = Evidence.read(text, roster.server if roster else None)
    except ProtocolError as error:
        return {"kind": "evidence", "fault": str(error)}
    about = {"kind": evidence.kind, "fault": None, "signer": evidence.signer.fingerprint}
    return about | {"fields": evidence.fields, "text": text.decode(errors="replace")}


def line(kept: dict[str, Any]) -> str:
    if kept["fault"]:
        return f"NOT VALID: {kept['fault']}"
    fields = kept["fields"]
    digest = fields["submission" if kept["kind"] == "receipt" else "result"]
    return f"{fields['time']}, for {digest[:16]}, signed by {fields['server']} ({kept['signer']})"


def verify(path: Path, roster: Roster, subject: Subject, published: Path | None) -> list[str]:
    """Returns what the file says. Raises `ProtocolError` if anything does not match."""
    evidence = Evidence.read(read(path), roster.server)
    fields = evidence.fields
    if fields["roster"] != roster.fingerprint:
        raise ProtocolError(f"{path} is for another roster, with fingerprint {fields['roster']}")
    if subject.terms is not None and fields["terms"] != fingerprint(subject.terms):
        raise ProtocolError(f"{path} is for other terms, with fingerprint {fields['terms']}")
    shown = {"name": fields["name"], "fingerprint": fields["terms"], "time": fields["time"]}
    if evidence.kind == "receipt":
        shown |= {name: fields[name] for name in ("member", "submission")}
    else:
        shown |= {name: ", ".join(map(str, fields[name])) for name in ("contributors", "absent")}
        shown["protocol"] = quoted(str(fields.get("protocol", "")))
    lines = [f"{path} is a {evidence.kind}, signed by the roster's server {roster.server.name}"]
    lines += [f"  {label + ':':14}{text}" for label, text in shown.items() if text]
    if isinstance(rejected := fields.get(REJECTED), dict):
        lines += [f"  {'rejected:':14}{quoted(f'{name}: {why}')}" for name, why in rejected.items()]
    if published is None:
        what = "no report was" if SIGNED_FILES in fields else "no tensors were"
        return lines + [f"{what} checked: give --result"] * (evidence.kind == "result")
    if evidence.kind != "result":
        raise InputError(f"--result needs a signed result, and {path} is a receipt")
    if SIGNED_FILES in fields:
        return lines + _verify_report(published, fields[SIGNED_FILES], path)
    if not signed_results.holds(published, evidence):
        raise ProtocolError(
            f"{published} is not the result that {path} is for: a tensor's name, dtype, shape or "
            "value differs"
        )
    lines.append(f"{published} holds the very tensors that were signed")
    unsigned = ", ".join(map(repr, signed_results.excluded_from(evidence)))
    return lines + [f"excluded, and so not signed: any that match {unsigned}"] * bool(unsigned)


def _verify_report(folder: Path, signed: Any, path: Path) -> list[str]:
    wrong, others = report_folder.compare(folder, signed)
    if wrong:
        raise ProtocolError(
            f"{folder} is not the report that {path} is for; changed or missing: {', '.join(wrong)}"
        )
    lines = [f"{folder} holds the very report that was signed"]
    return lines + [f"also there, and not signed: {', '.join(others)}"] * bool(others)

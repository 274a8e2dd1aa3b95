"""A number of thousands of digits, in any option, flag or field, gets a short error of ours."""

import functools
import inspect
import itertools
import re
from fractions import Fraction
from pathlib import Path

import federated_language as fl
import numpy as np
import pandas as pd
import pytest
import typer

import secure_agg as sa
from deployment import CLIENTS
from secure_agg._cli.main import app
from secure_agg.protocols import Floors
from secure_agg_crypto.identity import key_files
from secure_agg_crypto.identity.roster import Roster
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")  # Some of the odd settings are merely unwise.
LONG = 10**5000
NUMBERS = {
    "long": LONG,
    "negative": -LONG,
    "printable": 10**4000,
    "fraction": Fraction(LONG, 3),
    "tiny": Fraction(1, LONG),
    "in a list": [LONG, LONG, LONG],
    "as a key": {LONG: "before_upload"},
    "as a value": {0: LONG},
}
SHORT = 600
FLOATS = [np.float32([0.5])] * 3
# These take no number, so Python's own `TypeError` is an answer too.
OF_OTHER_TYPES = "keys", "session", "state", "weight"


def faults(label, call):
    expected = (
        (sa.SecureAggError, TypeError)
        if label.split(",")[0] in OF_OTHER_TYPES
        else sa.SecureAggError
    )
    try:
        call()
    except Exception as error:
        if not isinstance(error, expected) or len(str(error)) > SHORT:
            yield f"{label}: {type(error).__name__}: {str(error)[:100]}"


def option_faults(function, usual, more=(), finish=lambda made: None):
    """Tries each number in each of a function's options, beside the usual arguments."""
    parameters = inspect.signature(function).parameters.values()
    for name in [*(p.name for p in parameters if p.kind != p.VAR_KEYWORD), *more]:
        for kind, number in NUMBERS.items():
            given = usual | {name: number}
            yield from faults(f"{name}, {kind}", lambda given=given: finish(function(**given)))


def in_a_computation(intrinsic, dtype):
    def trace(**options):
        fl.federated_computation(
            lambda x: intrinsic(x, **options), fl.FederatedType(dtype, fl.CLIENTS)
        )

    signature = inspect.signature(intrinsic)
    trace.__signature__ = signature.replace(parameters=[*signature.parameters.values()][1:])
    return trace


def summed_with(protocol):
    sa.secure_sum([1, 2, 3], protocol=protocol)


CONTEXT = "allow_plain_aggregation", "allow_unsafe_ops", "backend", "channels", "observer", "remote"
CALLS = {
    "sum": (sa.secure_sum, {"values": [1, 2, 3]}),
    "sum of floats": (sa.secure_sum, {"values": FLOATS, "float_bound": 1}),
    "mean": (sa.secure_mean, {"values": FLOATS, "float_bound": 1, "weights": [1, 2, 3]}),
    "terms": (sa.Terms, {"like": {0: 0}}),
    "terms of a mean": (sa.Terms, {"like": {0: 0.0}, "mean": True, "float_bound": 1}),
    "privacy": (sa.Privacy, {"epsilon": 1, "delta": 1e-6}),
    "policy": (sa.Policy, {}),
    "budget": (sa.Policy, {"epsilon": 1, "delta": 1e-6}),
    "pairwise": (sa.Pairwise, {}, (), summed_with),
    "two-server": (sa.TwoServer, {}, (), summed_with),
    "paillier": (sa.Paillier, {}),
    "prio3": (sa.Prio3, {}),
    "floors": (Floors, {}),
    "ray": (sa.Ray, {}),
    "channels": (sa.ChannelGrid, {}),
    "context": (sa.context, {}, CONTEXT),
    "strategy": (sa.SecureAggregationStrategy, {}),
    "cast": (sa.cast_like, {"value": 1.0, "template": np.float32(0)}),
    "modular sum": (in_a_computation(sa.federated_secure_modular_sum, np.int32), {}),
    "traced mean": (in_a_computation(sa.federated_secure_mean, np.float32), {"float_bound": 1}),
    "server's round": (sa.ServerRound, {"terms": sa.Terms(0), "names": list(CLIENTS)}),
    "client's round": (sa.ClientRound, {"name": "ann", "callback": print}),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_in_an_option(call):
    found = [*option_faults(*call)]
    assert not found, "\n".join(found)


def test_in_an_option_of_a_party(deployment):
    def usual(name, address):
        return {
            "roster": deployment.roster,
            "key": deployment.key(name),
            address: deployment.address,
        }

    found = []
    for party, given in [
        (sa.Server, usual("hub", "listen")),
        (sa.Client, usual("ann", "connect")),
        (sa.Aggregator, usual("agg", "connect")),
    ]:
        found += option_faults(party, given, finish=lambda made: made.close())
    server = deployment.server(timeout=0.01)
    found += option_faults(server.aggregate, {"terms": sa.Terms(0)})
    for kind, number in NUMBERS.items():
        with deployment.client("ann", timeout=0.01) as client:
            found += faults(f"rounds, {kind}", lambda n=number: client.run(print, rounds=n))
    report = sa.secure_sum(FLOATS, l2_bound=1, privacy=sa.Privacy(1, 1e-6)).report
    found += option_faults(report.epsilon_after, {})
    assert not found, "\n".join(found)


WHO = "--roster roster.toml --timeout 0.01 --key"
NAMED = "--roster roster.toml --terms terms.toml --key"
COMMANDS = {
    "sum": "a.npy a.npy a.npy --mean --float-bound 1 --out sum.npy",
    "simulate": "--clients 3 --values 2",
    "keygen": "eve",
    "roster": "--from roster.toml --out new.toml",
    "terms": "--like a.npy --mean --float-bound 1 --out new.toml",
    "study": f"--from {ROOT}/examples/study/study.toml",
    "check": "a.npy --terms terms.toml",
    "serve": f"{WHO} hub.key --listen ADDRESS --like a.npy --mean --float-bound 1 --out sum.npy",
    "join": f"{WHO} ann.key --connect ADDRESS a.npy --terms terms.toml --weight 1",
    "submit": f"{NAMED} ann.key a.npy --weight 1 --out ann.sub",
    "collect": f"{NAMED} hub.key --out sum.npy",
    "release": f"{NAMED} agg.key --from http://ADDRESS --timeout 0.01",
    "result": f"{NAMED} ann.key --from http://ADDRESS --timeout 0.01 --out sum.npy",
    "aggregator": f"{WHO} agg.key --connect ADDRESS --state state",
    "log": "--state ann.key.state",
    "inspect": "sum.pb",
    "executor-service": "--listen no-port",  # It would serve until it is stopped.
}
PRIVATE = "--l2-bound 1 --epsilon 1 --delta 1e-6"


@pytest.mark.parametrize(
    "command", typer.main.get_command(app).commands.values(), ids=lambda c: c.name
)
def test_in_a_flag(command, cli, deployment):
    np.save("a.npy", FLOATS[0])
    sa.save_computation(fl.federated_computation(lambda x: x, np.int32), "sum.pb")
    sa.Terms(FLOATS[0], name="n", mean=True, float_bound=1, max_weight=9).save("terms.toml")
    usual, found = COMMANDS[command.name].replace("ADDRESS", deployment.address).split(), []
    flags = [p.opts[0] for p in command.params if p.opts[0][0] == "-" and not p.is_flag]
    sa.Client("roster.toml", "ann.key", deployment.address).close()
    plain = cli(command.name, *usual)
    assert plain.status in (0, 1, 4) or plain.refuses("no-port")
    for flag in [*flags, None]:
        private = flag in (
            *PRIVATE.split(),
            "--rounds",
            "--sensitivity",
            "--max-dropout",
            "--max-corrupt",
        )
        more = PRIVATE.split() if private and "--l2-bound" in flags else []
        for text in ("9" * 5000, "9" * 4000, "-" + "9" * 4000):
            Path("new.toml").unlink(missing_ok=True)
            done = cli(command.name, *usual, *more, f"{flag}={text}" if flag else text)
            if done.status != 2 or len(done.err) > SHORT:
                found.append(f"{flag} {len(text)}: status {done.status}, {done.err[:100]}")
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "number",
    ["9" * 5000, "9" * 900, "-" + "9" * 900, "0x" + "f" * 900],
    ids=lambda n: f"{n[:2]}, {len(n)}",
)
def test_in_a_field(number, deployment, monkeypatch):
    folder, found = deployment.folder, []
    monkeypatch.setattr(key_files, "_MEMORY", 2**13)
    key_files.generate_key("eve", folder, passphrase="words")
    privacy = sa.Privacy(1, 1e-6, rounds=2, max_dropout=0.2, max_corrupt=0.1)
    like = {"a": [FLOATS[0]], "b": (pd.Series([1.0], [3]), pd.DataFrame({"x": [1.0]}))}
    sa.Terms(like, name="n", mean=True, l2_bound=1, bits=20, privacy=privacy).save(
        folder / "private.toml"
    )
    sa.Terms([0, 0], max_input=[1, 2], privacy=sa.Privacy(1, 1e-6, sensitivity=1)).save(
        folder / "whole.toml"
    )
    sa.Terms(0.0, mean=True, float_bound=1, max_weight=2, precision_bits=9, clip=True).save(
        folder / "mean.toml"
    )
    for name, read in {
        "roster.toml": Roster.load,
        "eve.key": lambda path: key_files.load_identity(path, "words"),
        "eve.pub": key_files.load_public,
        **dict.fromkeys(["private.toml", "whole.toml", "mean.toml"], sa.Terms.load),
    }.items():
        text, changed = (folder / name).read_text(), folder / "changed"
        fields = list(re.finditer(r"(?m)^(\w+) = (\[\n[^]]*\]|.*)", text))
        assert len(fields) >= 4
        for field, value in itertools.product(fields, [number, f"[{number}]", f'"{number}"']):
            changed.write_text(text[: field.start(2)] + value + text[field.end(2) :])
            found += faults(f"{name}, {field[1]}", functools.partial(read, changed))
    assert not found, "\n".join(found)

"""Every call and command line that a release took is still taken, with the same meaning."""

import copy
import json
import math
import re

import pytest

import public_surface
import released
import secure_agg as sa
from support import python

each_release = released.each_release
POSITIONAL = "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"
NAMED = "POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY"
# What a comparison of signatures takes for a break of 0.1, and is none.
HARMLESS = (
    # It gives float64 more bits, and 22 as before to all else. See docs/upgrading.md.
    r".*: precision_bits has another default than 22",
    # Python calls these, always with three arguments.
    r"secure_agg\.Server\.__a?exit__: .*",
    # Only the simulation calls this, with objects that no release exports.
    r"secure_agg\.Ray\.start: .*",
)


def broken_calls(old, new):
    """`**options` is no home for a keyword that had a name: nothing shows that it is taken."""
    kinds = {kind for _, kind, _ in new}
    places = [p for p in new if p[1] in POSITIONAL]
    names = {p[0]: p for p in new if p[1] in NAMED}
    filled = set()
    for place, (name, kind, default) in enumerate(old):
        if name == "self":
            filled.add(name)
            continue
        homes = []
        if kind.startswith("VAR") and kind not in kinds:
            yield f"{name} takes no more arguments"
        if kind in NAMED:
            homes += [names[name]] if name in names else []
            if name not in names:
                yield f"{name} is no keyword"
        if kind in POSITIONAL:
            homes += places[place : place + 1]
            if place >= len(places) and "VAR_POSITIONAL" not in kinds:
                yield f"{name} has no position"
            elif place < len(places) and kind in NAMED and places[place][0] != name:
                yield f"{name} has moved"
        if default is None:
            filled.update(home[0] for home in homes)
        elif any(home[2] != default for home in homes):
            yield f"{name} has another default than {default}"
    for name, kind, default in new:
        if default is None and not kind.startswith("VAR") and name not in filled:
            yield f"{name} is required"


def broken_flag(old, new):
    for quality in ("values", "default"):
        if new[quality] != old[quality]:
            yield f"its {quality} was {old[quality]}, and is {new[quality]}"
    if old["repeats"] > new["repeats"]:
        yield "it cannot be repeated"
    if "str" not in new["takes"] and not set(old["takes"]) <= set(new["takes"]):
        yield f"it took {old['takes']}, and takes {new['takes']}"
    (low, high), (least, most) = (
        (-math.inf if a is None else a, math.inf if b is None else b)
        for a, b in (old["range"], new["range"])
    )
    if least > low or most < high:
        yield "its range is narrower"


def broken(old, new):
    if new is None:
        yield "it is gone"
        return
    if "parameters" in old:
        if new.get("awaited") != old["awaited"]:
            yield "it is called in another way"
        yield from broken_calls(old["parameters"], new.get("parameters", []))
    if "values" in old:
        yield from broken_flag(old, new)
    yield from (f"it is no {x}" for x in old.get("bases", ()) if x not in new.get("bases", ()))
    for duty in ("abstract", "needs"):
        yield from (f"{x} is required" for x in new.get(duty, ()) if x not in old.get(duty, ()))


@pytest.fixture(scope="module")
def ours():
    return json.loads(python(public_surface.__file__))


def test_all_that_a_release_offered_is_still_offered(each_release, ours):
    theirs = json.loads(each_release.run(public_surface.__file__))
    assert {"secure_agg.Server.sum", "Outcome.included", "secure-agg sum --out"} <= theirs.keys()
    assert ("secure_agg.flower.SecureMod" in theirs) == (each_release.version != "0.1")
    faults = [f"{name}: {x}" for name, old in theirs.items() for x in broken(old, ours.get(name))]
    if each_release.version == "0.1":
        faults = [fault for fault in faults if not re.fullmatch("|".join(HARMLESS), fault)]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (lambda a, where: 0, lambda a, *where: 0, "where is no keyword"),
        (lambda a, b: 0, lambda b, a: 0, "a has moved"),
        (lambda a, b: 0, lambda a, *, b: 0, "b has no position"),
        (lambda a: 0, lambda a, *, b: 0, "b is required"),
        (lambda a=1: 0, lambda a: 0, "a is required"),
        (lambda a=1: 0, lambda a=2: 0, "a has another default than 1"),
        (lambda *, a=1: 0, lambda **options: 0, "a is no keyword"),
        (lambda **options: 0, lambda: 0, "options takes no more arguments"),
    ],
)
def test_the_comparison_sees_a_broken_call(old, new, fault):
    assert fault in broken(public_surface.function(old), public_surface.function(new))


@pytest.mark.parametrize(
    "change", [{"values": 0}, {"default": "7"}, {"takes": ["bool"]}, {"range": [5, None]}]
)
def test_the_comparison_sees_a_broken_flag(change, ours):
    flag = ours["secure-agg simulate --clients"]
    assert list(broken(flag, flag | change))


def test_too_few_clients_takes_where_as_both_releases_did():
    changed = sa.TooFewClientsError(1, 3, 4, "elsewhere")
    changed.where = "at last"
    for error in (
        sa.TooFewClientsError(remaining=1, required=3, total=4, where="at last"),
        sa.TooFewClientsError(1, 3, 4, "at last"),
        sa.TooFewClientsError(1, 3, 4, "at ", "last"),
        changed,
    ):
        for one in (error, copy.deepcopy(error)):
            assert (one.where, one.args) == ("at last", (1, 3, 4, "at last"))
            assert str(one).startswith("only 1 of 4 clients remain at last, and 3 are needed")

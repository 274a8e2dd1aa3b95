"""Describes what a program can use of the `secure_agg` that is imported. As a script, in JSON."""

import dataclasses
import dis
import enum
import importlib
import importlib.machinery
import importlib.util
import inspect
import json
import sys
import types
import typing

import typer

MODULES = "secure_agg", "secure_agg.protocols", "secure_agg.testing", "secure_agg.flower"
OURS = "secure_agg", "federating_strategies"
# Callers get the first ones without importing them. The last takes `context`'s `**settings`.
UNEXPORTED = "Outcome", "Phase", "_Factory"


class AbsentFlower:
    """Lets our Flower classes be defined, and so described, where Flower is not installed."""

    def find_spec(self, name, *_):
        if name.partition(".")[0] == "flwr":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = lambda name: types.new_class(name)


def _is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith(OURS)


def _plain(value):
    """A default, if it can be compared between processes."""
    return repr(value) if isinstance(value, int | float | str | tuple | None) else "an object"


def function(thing):
    parameters = [
        [p.name, p.kind.name, None if p.default is p.empty else _plain(p.default)]
        for p in inspect.signature(thing).parameters.values()
    ]
    return {"parameters": parameters, "awaited": inspect.iscoroutinefunction(thing)}


def _attributes(cls):
    """The fields of a class, and whatever its constructors set."""
    names = {f.name for f in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    for base in filter(_is_ours, cls.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base)}
        if inspect.isfunction(base.__init__):
            steps = dis.get_instructions(base.__init__)
            names |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return names


def members(label, cls):
    found = {
        label: {
            "bases": [
                base.__name__
                for base in cls.__mro__[1:]
                if not _is_ours(base) or issubclass(base, Exception)
            ],
            "abstract": sorted(getattr(cls, "__abstractmethods__", ())),
        }
    }
    if _is_ours(cls.__init__) or dataclasses.is_dataclass(cls) or issubclass(cls, tuple):
        found[label] |= function(cls)
    for name in _attributes(cls) - {"__init__", "__post_init__"}:
        member = getattr(cls, name, None)
        method = inspect.isroutine(member) and callable(member)
        if not name.startswith("_") or (method and name.endswith("__") and _is_ours(member)):
            found[f"{label}.{name}"] = function(member) if method else {}
    return found


def _leaves(hint):
    """The types and choices in an annotation."""
    if inspect.isclass(hint) and issubclass(hint, enum.Enum):
        return {str(choice.value) for choice in hint}
    parts = typing.get_args(hint)
    return set().union(*map(_leaves, parts)) if parts else {getattr(hint, "__name__", str(hint))}


def command(label, given):
    """Each spelling of a flag has an entry, and each argument one by its place."""
    found, places = {}, 0
    declared = inspect.signature(given.callback).parameters if given.callback else {}
    for p in given.params:
        hint, *notes = typing.get_args(declared[p.name].annotation)
        spellings = [*p.opts, *p.secondary_opts]
        if p.param_type_name == "argument":
            spellings, places = [f"argument {places}"], places + 1
        for spelling in spellings:
            found[f"{label} {spelling}"] = {
                "required": p.required,
                "values": 0 if getattr(p, "is_flag", False) else p.nargs,
                "repeats": p.multiple,
                "takes": sorted(_leaves(hint) - {"NoneType"}),
                "range": [notes[-1].min, notes[-1].max],
                "default": None if p.default is None else _plain(p.default),
            }
    needed = [name for name, flag in found.items() if flag["required"]]
    for name, inner in getattr(given, "commands", {}).items():
        found |= command(f"{label} {name}", inner)
    return found | {label: {"needs": needed}}


def surface():
    if importlib.util.find_spec("flwr") is None:
        sys.meta_path.append(AbsentFlower())
    things = {}
    for module in map(importlib.import_module, filter(importlib.util.find_spec, MODULES)):
        things |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    for name, module in list(sys.modules.items()):
        if name.startswith(OURS):
            own = {k: v for k, v in vars(module).items() if inspect.isclass(v) and _is_ours(v)}
            things |= {k: own[k] for k in UNEXPORTED if k in own and own[k].__module__ == name}
    app = importlib.import_module("secure_agg._cli.main").app
    found = command("secure-agg", typer.main.get_command(app))
    for label, thing in things.items():
        if inspect.isclass(thing):
            found |= members(label, thing)
        else:
            found[label] = function(thing) if callable(thing) else {}
    return found


if __name__ == "__main__":
    print(json.dumps(surface()))

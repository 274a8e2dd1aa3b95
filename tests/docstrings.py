"""What the docstring of every public name must hold."""

import dataclasses
import doctest
import inspect
import re

import federated_language as fl
import numpy as np

import secure_agg as sa

_OURS = "secure_agg", "federating_strategies"


def public_names(*modules):
    """The functions and classes, by name."""
    found = {f"{x.__name__}.{name}": getattr(x, name) for x in modules for name in x.__all__}
    return {name: thing for name, thing in found.items() if callable(thing)}


def faults_of(thing):
    """What its docstrings, and those of its public methods, leave unexplained."""
    faults = _unexplained(thing) + ["no example"] * (">>>" not in (thing.__doc__ or ""))
    for name, method in _methods(thing):
        faults += [f"{name}: {fault}" for fault in _unexplained(method)]
    return faults


def run_examples(thing):
    """Examples may use `sa`, `np` and `fl` without importing them."""
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    for name, part in [(thing.__name__, thing), *_methods(thing)]:
        names = {"sa": sa, "np": np, "fl": fl, "__name__": "__main__"}
        example = doctest.DocTestParser().get_doctest(part.__doc__ or "", names, name, None, 0)
        runner.run(example, out=report.append)
    assert not report, "".join(report)


def _methods(thing):
    members = inspect.getmembers(thing, inspect.isroutine) if inspect.isclass(thing) else []
    return [
        (name, method)
        for name, method in members
        if not name.startswith("_") and (getattr(method, "__module__", "") or "").startswith(_OURS)
        if callable(method)  # A cached property passes for a routine.
    ]


def _unexplained(thing):
    text = inspect.getdoc(thing) or ""
    if not text or (dataclasses.is_dataclass(thing) and text.startswith(f"{thing.__name__}(")):
        return ["no docstring"]
    if getattr(thing, "_is_protocol", False):  # An interface, which nobody constructs.
        return []
    signature = inspect.signature(thing)
    faults = [
        f"the parameter {name}"
        for name in signature.parameters
        if name != "self" and name[0] != "_" and not re.search(rf"^ +\**{name}:", text, re.M)
    ]
    gives = signature.return_annotation not in (None, "None", inspect.Signature.empty)
    if gives and not inspect.isclass(thing) and not re.search(r"\b(Returns|Yields)\b", text):
        faults.append("the result")
    return faults

"""The `inspect` command."""

import collections
from pathlib import Path
from typing import Annotated

from typer import Argument

from federating_strategies.serialization import load_computation
from federating_strategies.staged.nodes import Kind, Node
from secure_agg._cli import display
from secure_agg._inspection import computation_digest, plan_of


def inspect(file: Annotated[Path, Argument(metavar="FILE", help="A saved computation.")]) -> None:
    """Show a computation's digest, type and stages, and what leaves a client. Nothing is run."""
    computation = load_computation(file)
    plan = plan_of(computation)
    lines = [
        f"digest: {computation_digest(computation)}",
        f"type: {computation.type_signature}",
        f"stages: {sum(step.aggregates for step in plan.steps)}",
        f"protocol runs: {sum(bool(step.secure) for step in plan.steps)}",
    ]
    stage = 1
    for step in plan.steps:
        lines.append(f"stage {stage}:" if step.aggregates else f"before stage {stage}:")
        received = step.of(Kind.BROADCAST) + step.of(Kind.SCATTER)
        lines += _count("a client receives", received)
        lines += _count("leaves a client in a secure sum:", step.secure)
        lines += _count("leaves a client IN THE CLEAR:", step.clear)
        stage += step.aggregates
    if plan.disclosures:
        lines.append("Clients refuse this computation unless they allow disclosure.")
    else:
        lines.append("Nothing leaves a client except through a secure sum.")
    display.show_lines(lines)


def _count(heading: str, nodes: list[Node]) -> list[str]:
    counts = collections.Counter(
        f"{node.dependencies[0].type} ({node.label})" if node.label else str(node.type)
        for node in nodes
    )
    return [f"  {heading} {count} x {what}" for what, count in counts.items()]

"""Checks the settings that the array API and the contexts share."""

from collections.abc import Mapping

from federating_strategies.channels import ChannelGrid
from federating_strategies.simulation.hosts import Backend, Threads
from federating_strategies.simulation.loop import Scenario
from secure_agg._ray.backend import Ray
from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.protocols.interface import Protocol, resolve
from secure_agg_crypto.rounds.report import Observer


def scenario(
    protocol: Protocol | str,
    dropouts: Mapping[int, str] | None,
    backend: Backend | str,
    channels: ChannelGrid | None,
    observer: Observer | None,
) -> Scenario:
    named: dict[str, Backend] = {"local": Threads(), "ray": Ray()}
    chosen = named.get(backend) if isinstance(backend, str) else backend
    if not isinstance(chosen, Backend):
        raise InputError(f'backend must be "local", "ray" or a Ray(...), found {shown(backend)}')
    if not isinstance(channels, ChannelGrid | None):
        raise InputError(f"channels must be a ChannelGrid, found {type(channels).__name__}")
    if not (observer is None or callable(observer)):
        raise InputError(f"observer must be a function, found {type(observer).__name__}")
    dropouts = {} if dropouts is None else dropouts
    return Scenario(resolve(protocol), dropouts, channels or ChannelGrid(), chosen, observer)

"""Starts a local Ray. This is the one use of Ray's private names, tested from 2.50 to 2.61."""

import contextlib
import os
from unittest import mock

import ray

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.vectors import threads


def start_local() -> None:
    """Starts a Ray that listens on loopback and contacts nobody, or else starts none.

    Ray has no setting for either. Even with usage statistics off, its API server asks cloud
    metadata addresses which provider it runs on; nothing here needs that server.
    """
    with contextlib.ExitStack() as patches:
        try:
            from ray._private import node, ray_constants

            quiet = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
            patches.enter_context(mock.patch.dict(os.environ, quiet))
            patches.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            patches.enter_context(mock.patch.object(node.Node, "start_api_server"))
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"Ray {ray.__version__} lacks a private name that keeps a local Ray off the "
                f"network ({error}); install Ray 2.50 to 2.61, or give the address of a cluster"
            ) from None
        ray.init(
            "local",
            num_cpus=threads.cores(),
            resources={"TPU": 0},  # A Ray that finds a TPU asks a metadata address about it.
            include_dashboard=False,
            logging_level="warning",
        )

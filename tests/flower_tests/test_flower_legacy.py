"""A `NumPyClient` app with `DefaultWorkflow`."""

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as strategies
from flwr.server.workflow import DefaultWorkflow, default_workflows
from small_app import LIMITS, NODES
from wire_grid import WireGrid

import secure_agg as sa
from secure_agg.flower import SecureGrid, SecureMod

MODEL = [np.full(index + 1, index / 4, "fd"[index % 2]) for index in range(12)]


class Member(NumPyClient):
    def __init__(self, node):
        self.node = node

    def get_parameters(self, config):
        return MODEL

    def fit(self, parameters, config):
        trained = [x * config["rate"] + self.node / 7 for x in parameters or MODEL]
        return trained, self.node**2, {"score": 1 / self.node, "city": "Ulm-on-Danube"}

    def evaluate(self, parameters, config):
        return float(parameters[3].sum()) * self.node, self.node, {"score": self.node}


@pytest.fixture(autouse=True)
def stop_threads(monkeypatch):
    """A workflow that raises leaves its thread running."""
    start, started = default_workflows.start_update_client_manager_thread, []

    def noting(*arguments):
        started.append(start(*arguments))
        return started[-1]

    monkeypatch.setattr(default_workflows, "start_update_client_manager_thread", noting)
    yield
    for _, stop, _ in started:
        stop.set()


def grid_of(*mods):
    app = ClientApp(lambda context: Member(context.node_id).to_client(), mods=list(mods))
    return WireGrid(lambda: app, NODES)


def weighted(results):
    counts, scores = zip(*((count, x["score"]) for count, x in results), strict=True)
    return {"score": np.average(scores, weights=counts), "examples": sum(counts)}


def run(grid, kind=strategies.FedAvg, initial=True):
    strategy = kind(
        initial_parameters=ndarrays_to_parameters(MODEL) if initial else None,
        on_fit_config_fn=lambda number: {"rate": 1 / (number + 1)},
        fit_metrics_aggregation_fn=weighted,
        evaluate_metrics_aggregation_fn=weighted,
    )
    context = LegacyContext(Context(1, 1, {}, RecordDict(), {}), ServerConfig(2), strategy)
    DefaultWorkflow()(grid, context)
    history = context.history
    series = [history.losses_distributed, *history.metrics_distributed.values()]
    series += history.metrics_distributed_fit.values()
    return [x.numpy() for x in context.state["parameters"].values()], np.array(series)


@pytest.mark.parametrize(
    ("kind", "initial", "allow", "options"),
    [
        (strategies.FedAvg, True, [], {}),
        (strategies.FedAdam, True, [], {}),
        (strategies.FedAvg, False, ["get_parameters"], {}),
        (strategies.FedAvg, False, [], {"like": MODEL}),
    ],
)
def test_it_gives_its_plain_result(kind, initial, allow, options):
    grid = grid_of(SecureMod(allow=allow))
    arrays, series = run(SecureGrid(grid, **LIMITS, **options), kind, initial)
    plain_arrays, plain_series = run(grid_of(), kind, initial)
    for found, expected in zip(arrays, plain_arrays, strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    assert series.shape == (5, 2, 2)
    np.testing.assert_allclose(series, plain_series, rtol=1e-5)
    assert b"Ulm-on-Danube" not in b"".join(grid.replies)


def test_with_no_model_at_all_the_error_says_what_to_give():
    with pytest.raises(sa.InputError, match="initial parameters"):
        run(SecureGrid(grid_of(SecureMod()), **LIMITS), initial=False)


def test_without_the_wrapper_nothing_is_learnt():
    arrays, series = run(grid_of(SecureMod()))
    assert all(map(np.array_equal, arrays, MODEL))
    assert series.size == 0


@pytest.mark.parametrize("name", ["FedMedian", "Krum", "FedTrimmedAvg"])
def test_a_strategy_that_needs_single_updates_is_refused(name):
    grid = grid_of(SecureMod())
    with pytest.raises(sa.InputError, match=f"{name} needs each node's own update"):
        run(SecureGrid(grid, **LIMITS), getattr(strategies, name))
    assert grid.exchanges == 0


def trained(strategy, fit, nodes=NODES, **options):
    """The arrays after three rounds, in which each node answers `fit(node, arrays)`."""

    def client_fn(context):
        member = Member(context.node_id)
        member.fit = lambda parameters, config: (*fit(member.node, parameters), {})
        return member.to_client()

    app = ClientApp(client_fn, mods=[SecureMod()])
    context = LegacyContext(Context(1, 1, {}, RecordDict(), {}), ServerConfig(3), strategy)
    DefaultWorkflow()(SecureGrid(WireGrid(lambda: app, nodes), **LIMITS | options), context)
    return context.state["parameters"].to_numpy_ndarrays()


def starting(kind, *model):
    return kind(initial_parameters=ndarrays_to_parameters(model), fraction_evaluate=0)


@pytest.mark.filterwarnings("ignore:the error bound")
@pytest.mark.parametrize("options", [{}, {"bits": 16}, {"updates": True}], ids=str)
@pytest.mark.parametrize("name", ["FedAdam", "FedYogi", "FedAdagrad"])
def test_an_adaptive_strategy_leaves_frozen_weights_alone(name, options):
    frozen = np.float32([0.3, 0.02, -0.7, *np.random.default_rng(0).normal(size=50)])
    strategy = starting(getattr(strategies, name), frozen, np.zeros(2, np.float32))
    found = trained(strategy, lambda n, x: ([x[0], x[1] + 1], 7 * n + 1), range(2, 9), **options)
    np.testing.assert_array_equal(found[0], frozen)
    assert found[1].min() > 0.01


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: strategies.DifferentialPrivacyClientSideFixedClipping(x, 0, 2, 4),
        lambda x: strategies.DPFedAvgFixed(x, 4, 2, noise_multiplier=0),
    ],
)
def test_flowers_own_privacy_gets_equal_weights(wrap):
    strategy = wrap(starting(strategies.FedAvg, np.zeros(2)))
    found = trained(strategy, lambda node, x: ([x[0] + (node == 2)], 97 if node == 2 else 1))
    np.testing.assert_allclose(found[0], 3 / 4, atol=1e-5)


def test_a_run_in_which_no_round_succeeded_raises():
    with pytest.raises(sa.ProtocolError, match="no round of this run gave a result"):
        trained(starting(strategies.FedAvg, np.zeros(2)), lambda _, x: ([x[0] + 99], 1))

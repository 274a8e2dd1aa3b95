"""PyTorch's tensors go in as they are, and come back through `cast_like`."""

import federated_language as fl
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map

import secure_agg as sa
from deployment import CLIENTS

BASE = torch.tensor([[1.0, 0.0], [-2.5, 0.25]])


class Elsewhere(torch.Tensor):
    """Stands in for a tensor on a GPU: NumPy can read it only after `.cpu()`."""

    @staticmethod
    def __new__(cls, held):
        made = torch.Tensor._make_wrapper_subclass(cls, held.shape, dtype=held.dtype)
        made.held = held
        return made

    def cpu(self):
        return self.held

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        held = tree_map(lambda x: x.held if isinstance(x, cls) else x, args)
        return cls(function(*held, **kwargs or {}))


FORMS = {
    "bfloat16": lambda x: x.bfloat16(),
    "float16": lambda x: x.half(),
    "parameter": nn.Parameter,
    "in a graph": lambda x: x.clone().requires_grad_() * 1,
    "strided bfloat16": lambda x: x.T.contiguous().bfloat16().T,
    "negative bit": lambda x: torch.complex(x, -x).conj().imag,
    "elsewhere": lambda x: Elsewhere(x.bfloat16()),
    "coo": lambda x: x.to_sparse(),
    "hybrid coo": lambda x: x.to_sparse(1),
    "csr": lambda x: x.to_sparse_csr(),
    "bsr": lambda x: x.to_sparse_bsr((1, 2)),
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@fl.federated_computation(fl.FederatedType(fl.TensorType(np.float32, [2, 2]), fl.CLIENTS))
def total(x):
    return fl.federated_sum(x)


def new_model(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    model.register_buffer("mask", torch.tensor([True, seed > 0, seed > 1]))
    model.register_buffer("scale", torch.tensor(seed, dtype=torch.bfloat16))
    for _ in range(1 + seed**2):
        model(torch.randn(8, 3))
    return model


def test_the_stand_in_needs_moving():
    with pytest.raises(RuntimeError):
        Elsewhere(BASE).detach().numpy()


@each_form
@pytest.mark.parametrize("give", [list, iter])
def test_a_tensor_goes_in_and_comes_back(form, give):
    template = form(BASE)
    result = sa.secure_sum(give([form(BASE * k) for k in (1, 2, 3)]), float_bound=8)
    back = sa.cast_like(result.value, template)
    assert (type(back), back.dtype, back.layout) == (
        type(template),
        template.dtype,
        template.layout,
    )
    assert back.cpu().to_dense().tolist() == (6 * BASE).tolist()
    assert template.cpu().to_dense().tolist() == BASE.tolist()


@each_form
def test_a_tensor_goes_into_a_computation(form):
    with sa.context():
        assert total([form(BASE)] * 3).tolist() == (3 * BASE).tolist()


def test_a_list_of_tensors_is_one_tensor_of_a_computation():
    with sa.context():
        assert total([list(nn.Parameter(BASE.bfloat16()))] * 3).tolist() == (3 * BASE).tolist()


def test_a_conjugate_is_resolved():
    same = fl.federated_computation(lambda x: x, fl.TensorType(np.complex64, [1]))
    with sa.context():
        assert same(torch.tensor([1 + 2j]).conj()).tolist() == [1 - 2j]


@pytest.mark.parametrize("give", [lambda x: x, list])
def test_weights_may_be_tensors(give):
    weights = give(nn.Parameter(torch.tensor([1, 1, 2], dtype=torch.bfloat16)))
    mean = sa.secure_mean([1.0, 2.0, 4.0], weights, float_bound=8, max_weight=2)
    assert mean.value == pytest.approx(2.75)


def test_a_generator_may_refill_one_model():
    def states(model):
        for k in (1.0, 2.0, 4.0):
            nn.init.constant_(model.bias, k)
            yield model.state_dict()

    assert sa.secure_sum(states(nn.Linear(1, 1)), float_bound=8).value["bias"].tolist() == [7]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_state_dict_goes_round():
    models, model = [new_model(seed) for seed in range(3)], new_model(0)
    value = sa.secure_mean([m.state_dict(keep_vars=True) for m in models], float_bound=8).value
    value["0.bias"].flags.writeable = False
    template = model.state_dict()
    back = sa.cast_like(dict(reversed(value.items())), template)
    assert [(k, x.dtype) for k, x in back.items()] == [(k, x.dtype) for k, x in template.items()]
    assert back._metadata == template._metadata
    assert not any(back[key].data_ptr() == template[key].data_ptr() for key in back)
    model.load_state_dict(back)
    assert model[1].num_batches_tracked == 3  # The mean of 1, 2 and 5.
    assert (model.mask.tolist(), model.scale) == ([True, True, False], 1)
    assert model[2].weight is model[0].weight
    for key in ("0.weight", "1.running_var"):
        plain = sum(m.state_dict()[key] for m in models) / 3
        torch.testing.assert_close(model.state_dict()[key], plain, rtol=0, atol=1e-5)


def test_the_shorthand_loop_keeps_a_counter_whole(deployment):
    def train(broadcast):
        model = nn.BatchNorm1d(2, dtype=torch.bfloat16)
        model.load_state_dict(sa.cast_like(broadcast, model.state_dict()))
        for _ in range(5):
            model(BASE.bfloat16())
        return model.state_dict()

    for name in CLIENTS:
        deployment.join(name, train, rounds=3)
    server, state = deployment.server(), nn.BatchNorm1d(2, dtype=torch.bfloat16).state_dict()
    alone = state
    for _ in range(3):
        state = sa.cast_like(server.mean(state, float_bound=8).value, state)
        alone = train(alone)
    assert state["num_batches_tracked"] == 15
    torch.testing.assert_close(state, alone)


REFUSED = {
    "meta device": lambda: torch.empty(2, device="meta"),
    "lazy": lambda: nn.LazyLinear(2).weight,
    "qint8.*dequantize": lambda: torch.quantize_per_tensor(BASE, 0.5, 0, torch.qint8),
    "nested": lambda: torch.nested.nested_tensor([BASE, BASE[:1]], layout=torch.jagged),
    "float8_e4m3fn": lambda: BASE.to(torch.float8_e4m3fn),
    "float8_e5m2": lambda: BASE.to(torch.float8_e5m2),
    "complex64": lambda: torch.complex(BASE, BASE).conj(),
    "generator.*state_dict": lambda: nn.Linear(1, 1).parameters(),
    "odict_values.*list": lambda: nn.Linear(1, 1).state_dict().values(),
    "SGD; pass numbers": lambda: torch.optim.SGD(nn.Linear(1, 1).parameters()),
}


@pytest.mark.parametrize("words", REFUSED)
@pytest.mark.parametrize("give", [list, iter])
def test_what_cannot_be_summed_is_named(words, give):
    with pytest.raises(sa.InputError, match=rf"client 0, value\['w'\].*{words}"):
        sa.secure_sum(give([{"w": REFUSED[words]()}] * 3), float_bound=8)


def test_a_float8_template_and_a_meta_one():
    template = BASE.to(torch.float8_e4m3fn)
    assert sa.cast_like(2 * BASE, template).float().tolist() == (2 * BASE).tolist()
    with pytest.raises(sa.InputError, match="does not fit float8_e4m3fn"):
        sa.cast_like(1000 * BASE, template)
    with pytest.raises(sa.InputError, match="the template.*meta"):
        sa.cast_like(BASE, BASE.to("meta"))


def in_a_computation(clients):
    with sa.context():
        total(clients)


ENTRIES = {
    "entry": lambda m: sa.secure_sum([m] * 3),
    "later entry": lambda m: sa.secure_sum([{"w": 1}, {"w": 1}, m]),
    "member": lambda m: sa.secure_sum([{"model": m}] * 3),
    "loaded": lambda m: sa.secure_sum([lambda: m] * 3),
    "iterator": lambda m: sa.secure_sum(iter([m] * 3)),
    "counted iterator": lambda m: sa.secure_sum(iter([m] * 3), num_clients=3),
    "like": lambda m: sa.secure_sum([1, 2, 3], like=m),
    "broadcast": lambda m: sa.ServerRound(sa.Terms(0), ["a", "b", "c"], broadcast=m),
    "template": lambda m: sa.cast_like({}, m),
    "value to cast": lambda m: sa.cast_like(m, {}),
    "computation": lambda m: in_a_computation([m] * 3),
}
SEQUENTIAL = nn.Sequential(*(nn.Linear(1, 1) for _ in range(3)))
PARAMETERS = nn.ParameterList([BASE] * 3)


@pytest.mark.parametrize("model", [nn.Linear(1, 1), SEQUENTIAL, PARAMETERS])
@pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)
def test_a_model_is_refused_with_what_to_pass(entry, model):
    with pytest.raises(sa.InputError, match=r"state_dict\(\)"):
        entry(model)


@pytest.mark.parametrize("model", [SEQUENTIAL, PARAMETERS])
@pytest.mark.parametrize("entry", [sa.secure_sum, in_a_computation])
def test_a_model_is_no_list_of_clients(entry, model):
    with pytest.raises(sa.InputError, match=r"state_dict\(\)"):
        entry(model)


def test_a_callback_that_returns_its_model():
    server = sa.ServerRound(sa.Terms(SEQUENTIAL.state_dict(), float_bound=8), ["a", "b", "c"])
    clients = {name: sa.ClientRound(name, lambda _: SEQUENTIAL) for name in "abc"}
    with pytest.raises(sa.InputError, match=r"state_dict\(\)"):
        while server.result is None:
            for name, request in server.requests():
                server.receive(name, clients[name].answer(request))
            server.advance()

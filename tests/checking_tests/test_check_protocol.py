"""`check_protocol` passes sound protocols, and names what is wrong with broken ones."""

import dataclasses

import pytest

import secure_agg as sa
from plugins import OpaqueToy, Toy, released_plugin
from secure_agg.testing import check_protocol


@pytest.mark.parametrize(
    "protocol",
    [
        pytest.param(sa.Pairwise(), id="pairwise"),
        pytest.param(sa.Pairwise(active=True), id="active"),
        pytest.param(sa.Pairwise(neighbours=4), id="sparse"),
        pytest.param("two-server"),
        pytest.param("all-or-nothing"),
        pytest.param(sa.Paillier(2048), id="paillier"),
        pytest.param(sa.Prio3(), id="prio3"),
        pytest.param(released_plugin(), id="chain"),
        pytest.param(Toy(), id="toy"),
        pytest.param(OpaqueToy(), id="opaque"),
    ],
)
def test_a_sound_protocol_passes(protocol):
    assert check_protocol(protocol) is None


STATES = "every message in every state"


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        (Toy("no high lane"), "exact sums: .*wrong sum"),
        (Toy("never ends"), "exact sums: .*not finished"),
        (Toy("counts dropouts"), "dropouts: losing client 0 at 'upload': wrong sum"),
        (Toy("no minimum"), "dropouts: .*a sum of 2 was released, and min_clients is 3"),
        (Toy("client crashes"), f"{STATES}: client 5, .*stray KeyError"),
        (Toy("server crashes"), f"{STATES}: the server, .*stray IndexError"),
        (Toy("answers twice"), f"{STATES}: .*uploaded twice"),
        (Toy("unbound"), f"{STATES}: the server, .*wrong sum"),
        (Toy("plaintext"), "uniform view: .*the input of client 0"),
        (Toy("fixed mask"), "uniform view: .*between runs"),
        (Toy("shared mask"), "uniform view: .*clients 0 and 1"),
        (Toy("modulo bias"), "uniform view: .*not uniform modulo"),
        (Toy("stuck bit"), "uniform view: .*bit 66"),
        (Toy("periodic mask"), "uniform view: .*a mask repeats"),
        (OpaqueToy("plaintext"), "uniform view: .*the input of client 0"),
        (OpaqueToy("fixed mask"), "uniform view: .*an upload repeats"),
    ],
    ids=lambda value: getattr(value, "flaw", ""),
)
def test_a_broken_protocol_fails_by_name(protocol, message):
    with pytest.raises(AssertionError, match=f"^{message}"):
        check_protocol(protocol)


class Boastful(sa.TwoServer):
    proves_inputs = True
    uploads_masked_vector = False  # Which only shortens the check.


class SelfChecking(Boastful):
    def client(self, context, keys, load):
        def checked():
            vector = load()
            if any(x.largest == 100 and vector[x.segment].max() > 100 for x in context.claims):
                raise sa.ProtocolError("out of range")
            return vector

        return super().client(context, keys, checked)


class WithoutTotals(sa.Prio3):
    def _sharing(self, context, keys, public_key):
        claims = tuple(claim._replace(total=None) for claim in context.claims)
        return super()._sharing(dataclasses.replace(context, claims=claims), keys, public_key)


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        (Boastful(), "one more than the bound at client 0: it is in the sum"),
        (SelfChecking(), "one more than the bound at client 0: it did not upload"),
        (WithoutTotals(), "a total that is too large at client 0: it is in the sum"),
    ],
)
def test_a_protocol_that_proves_less_than_it_declares_fails(protocol, message):
    with pytest.raises(AssertionError, match=f"^proved inputs: with {message}"):
        check_protocol(protocol, clients=3)


def test_a_stray_exception_keeps_its_traceback():
    with pytest.raises(AssertionError) as caught:
        check_protocol(Toy("client crashes"))
    assert isinstance(caught.value.__cause__, KeyError)


def test_the_cohort_suits_the_protocol():
    with pytest.raises(AssertionError, match="a sum of 7 was released, and min_clients is 8"):
        check_protocol(Toy("no minimum", min_clients=8))
    with pytest.raises(sa.InputError, match="clients=6: threshold 7"):
        check_protocol(sa.Pairwise(threshold=7))
    with pytest.raises(sa.InputError, match="clients must be from 3"):
        check_protocol(Toy(), clients=2)
    with pytest.raises(sa.InputError, match="Protocol instance"):
        check_protocol(Toy)

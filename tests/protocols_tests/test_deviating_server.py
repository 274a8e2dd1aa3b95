"""A scripted server that lies. In the active mode it gets no honest client's input."""

import pytest

import secure_agg as sa
from roles import ACTIVE, Parties, edited, parse
from secure_agg.protocols import apply_masks, unpack
from secure_agg_crypto.parties import ClientSet
from secure_agg_crypto.primitives import shamir
from secure_agg_crypto.primitives.derivation import Label, derive
from secure_agg_crypto.primitives.keys import BoxPublicKey, BoxSecretKey


def survivors(run, members):
    return run.write(survivors={"bitmap": ClientSet.of(members, run.context.clients).bitmap})


def attempt(party, request):
    try:
        return parse(party.receive(request))
    except sa.ProtocolError:
        return None


def test_substituted_keys_are_refused():
    run = Parties(ACTIVE).reach("shares")
    forged = BoxSecretKey.generate().public.raw
    request = edited(
        run.server.request(0), lambda e: setattr(e.key_list.keys[1], "mask_key", forged)
    )
    with pytest.raises(sa.ProtocolError, match="substituted"):
        run.parties[0].receive(request)


@pytest.mark.parametrize("field", ["broadcast", "computation", "attempt"])
def test_a_client_that_was_told_something_else_shares_nothing(field):
    run = Parties(ACTIVE)
    victim = run.client(0, **{field: b"for the victim alone"})
    theirs = victim._context.digest

    def relabelled(message):
        return edited(message, lambda e: setattr(e, "context", theirs))

    run.reach("shares")
    own = parse(victim.receive(relabelled(run.requests["keys", 0]))).keys
    listed = edited(run.server.request(0), lambda e: e.key_list.keys[0].CopyFrom(own))
    with pytest.raises(sa.ProtocolError, match="told something else"):
        victim.receive(relabelled(listed))


def test_a_client_confirms_one_list_only():
    run = Parties(ACTIVE).reach("confirm")
    run.answer(0)
    with pytest.raises(sa.ProtocolError, match="expected 'confirmations'"):
        run.parties[0].receive(survivors(run, [0, 2, 3, 4]))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda s: s.__delitem__(slice(2, None)), "only 2 clients confirmed"),
        (lambda s: s.append(s[0]), "distinct survivors"),
        (lambda s: setattr(s[0], "client", 99), "distinct survivors"),
        (lambda s: setattr(s[1], "signature", s[2].signature), "did not sign"),
    ],
)
def test_bad_confirmations_get_no_shares(change, reason):
    run = Parties(ACTIVE).reach("unmask")
    request = edited(run.server.request(0), lambda e: change(e.confirmations.signatures))
    with pytest.raises(sa.ProtocolError, match=reason):
        run.parties[0].receive(request)


def test_two_lists_cannot_both_be_confirmed():
    """The server wants client 4's seed from some clients, and its key from the others."""
    run = Parties(ACTIVE).reach("confirm")
    lists = {c: [0, 1, 2, 3, 4] if c in (0, 1, 4) else [0, 1, 2, 3] for c in range(5)}
    signed = {c: attempt(run.parties[c], survivors(run, lists[c])).confirmation for c in lists}
    revealed = {}
    for client in lists:
        alike = [signed[other] for other in lists if lists[other] == lists[client]]
        request = run.write(confirmations={"signatures": alike})
        revealed[client] = attempt(run.parties[client], request)
    assert [client for client, reply in revealed.items() if reply] == [0, 1, 4]


def isolate_client_zero(protocol):
    """n = 100, t = 51. The victim gets 50 peers' shares; the others hear that those 50 dropped.

    Returns the victim's input if the server can work it out.
    """
    run = Parties(protocol, 100).reach("upload")
    peers = list(range(1, 51))

    def only_peers(envelope):
        del envelope.delivery.senders[50:], envelope.delivery.boxes[50:]

    upload = run.parties[0].receive(edited(run.server.request(0), only_peers))
    for client in range(1, 100):
        run.answer(client)
    lists = {}
    for client in range(1, 100):
        others = [peer for peer in peers if peer != client]
        spared = {others[(2 * client + i) % len(others)] for i in range(2)}
        lists[client] = {0, client, *spared, *range(51, 100)}
    replies = {c: attempt(run.parties[c], survivors(run, lists[c])) for c in lists}
    if protocol.active:
        signed = {client: reply.confirmation for client, reply in replies.items()}
        for client in lists:  # Half get the signatures on their own list, half get all allowed.
            alike = [signed[c] for c in lists if lists[c] == lists[client]]
            listed = [signed[c] for c in lists if c in lists[client]]
            request = run.write(confirmations={"signatures": alike if client % 2 else listed})
            replies[client] = attempt(run.parties[client], request)

    def rebuild(owner, as_survivor):
        shares = {
            client: reply.revealed.shares[list(reply.revealed.owners).index(owner)]
            for client, reply in replies.items()
            if reply and (owner in lists[client]) == as_survivor
        }
        return shamir.combine(shares) if len(shares) >= 51 else None

    secrets = [rebuild(0, True), *(rebuild(peer, False) for peer in peers)]
    if None in secrets:
        assert not any(replies.values())
        return None
    context, public = run.context.digest, parse(run.replies["keys", 0]).keys.mask_key
    masks = [derive(secrets[0], Label.SELF_MASK, context, 0)]
    for peer, key in zip(peers, map(BoxSecretKey, secrets[1:]), strict=True):
        shared = key.agree(BoxPublicKey(public))
        masks.append(derive(shared, Label.PAIR_MASK, context, 0, public, peer, key.public.raw))
    vector = unpack(run.context.layout, upload.payload)
    apply_masks(run.context.layout, vector, subtract=masks)
    return run.ring.to_ints(vector[0])


def test_differing_survivor_lists_expose_a_client_without_the_active_mode():
    assert isolate_client_zero(sa.Pairwise(max_corrupt=0, threshold=51)) == [1, 7]


def test_differing_survivor_lists_expose_nobody_in_the_active_mode():
    assert isolate_client_zero(sa.Pairwise(max_corrupt=0, threshold=51, active=True)) is None

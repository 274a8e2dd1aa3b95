"""A collection's server on loopback, with sound and unsound senders."""

import datetime
import hashlib
import json
import logging
import shutil
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

import secure_agg as sa
from collected import PROTOCOLS, TERMS, VALUES
from deployment import CLIENTS
from http_tests.served import Served, answer_on, is_dropped, large
from secure_agg._http import client, connections
from secure_agg_crypto.rounds.sealed import PRELUDE_BYTES


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_whole_round(deployment, protocol):
    served = Served(deployment, protocol=protocol).listen()
    served.check_whole_round(served.url)


def test_a_submission_is_receipted_and_may_be_sent_again(served):
    data = served.submit("ann")
    assert not served.server.changed.is_set()
    receipt = served.send("ann", data)
    assert hashlib.sha256(data).hexdigest() in json.dumps(json.loads(receipt))
    assert served.server.changed.is_set()
    assert served.send("ann", data) == receipt


def test_large_submissions_are_summed_and_leave_no_file(deployment):
    served, steps = large(deployment), []
    before = set(Path(served.collection.state).iterdir())
    for name in CLIENTS:
        data = served.submit(name, np.arange(300_000))
        served.send(name, data, progress=lambda *x: steps.append(x))
    assert steps[0][0] < steps[-1][0] == steps[-1][1] == len(data)
    assert set(Path(served.collection.state).iterdir()) == before
    served.collection.close()
    shared = client.fetch_result(served.url, served.agreement("bob"), timeout=30)
    assert shared.value.tolist() == list(range(0, 1_200_000, 4))


def test_the_page_counts_escapes_and_names_nobody(deployment):
    until = datetime.datetime.fromisoformat("2031-05-06T12:00+02:00")
    served = Served(deployment, sa.Terms(0, name="<b>May</b>", max_input=9)).listen(until=until)
    assert served.get("/healthz") == (200, "ok\n")
    assert "0 of 4" in served.get("/")[1]
    served.send("ann", served.submit("ann", 1))
    page = served.get("/")[1]
    assert all(x in page for x in ["1 of 4", "&lt;b&gt;May", "2031-05-06 10:00 UTC"])
    assert not any(x in page for x in [*CLIENTS, "<b>", "//", '="/'])


def test_bad_submissions_get_a_reason_without_a_name(served):
    old, new = served.submit("ann"), served.submit("ann", VALUES["bob"], replace=True)
    receipt = served.send("ann", new)
    other = sa.Terms(TERMS.like, name="June", float_bound=100)
    flipped = [new[:i] + bytes([new[i] ^ 1]) + new[i + 1 :] for i in (100, len(new) - 5)]
    cases = [
        (old, "stale"),
        (b"", "not from a collection"),
        (new[:50], "cut short"),
        (new[:-1], "cut short"),
        (new + b"x", "past its end"),
        (flipped[0], "refused as a submission"),
        (flipped[1], "damaged"),
        (served.submit("bob", terms=other), "other terms"),
        (served.submit("cat", protocol="all-or-nothing"), "another protocol"),
        (bytes(5_000_000), "too large"),
    ]
    for data, reason in cases:
        with pytest.raises(sa.ProtocolError, match=f"says: .*{reason}") as refused:
            served.send("ann", data)
        assert not set(CLIENTS) & set(str(refused.value).replace("'", " ").split())
    assert served.collection.missing == CLIENTS[1:]
    assert served.send("ann", new) == receipt


def test_questions_are_answered_only_for_those_they_concern(served):
    with pytest.raises(sa.ProtocolError, match="gave up.*still open"):
        client.fetch_request(served.url, served.agreement("agg"), timeout=0)
    with pytest.raises(sa.ProtocolError, match="only the aggregator"):
        client.fetch_request(served.url, served.agreement("ann"), timeout=30)
    served.collect({x: VALUES[x] for x in CLIENTS[:3]})
    with pytest.raises(sa.ProtocolError, match="it is late"):
        served.send("dan")
    for name in ("dan", "agg"):
        with pytest.raises(sa.ProtocolError, match="only with the clients that are in it"):
            client.fetch_result(served.url, served.agreement(name), timeout=30)
    with pytest.raises(sa.ProtocolError, match="does not share"):
        client.fetch_result(served.listen(share_result=False).url, served.agreement("ann"))


def test_a_stranger_is_refused_before_its_body_and_the_disk(deployment, monkeypatch):
    served = large(deployment)
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    assert answer_on(served.begin(b"", 2**40))[0] == 413
    assert answer_on(served.begin(bytes(PRELUDE_BYTES), 1_000_000))[0] == 400


def test_a_chunked_body_cannot_outgrow_its_prelude(served):
    data = served.submit("ann") + bytes(1000)
    status, reason = answer_on(served.begin(b"%x\r\n%b\r\n" % (len(data), data)))
    assert status == 400 and "past its end" in reason


def test_idle_strangers_make_room_for_a_member(deployment, monkeypatch):
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 8)
    monkeypatch.setattr(connections, "STRANGER_SECONDS", 300)
    served = Served(deployment).listen()
    idle = [served.begin(b"SAC", 500) if i % 2 else served.connect() for i in range(20)]
    served.send("ann")
    assert all(map(is_dropped, idle[:8]))


def test_replays_of_a_prelude_make_room_for_its_owner(served):
    data = served.submit("ann")
    replays = []
    for _ in range(6):
        replays.append(served.begin(data[:PRELUDE_BYTES], len(data)))
        served.get("/healthz")
    assert all(map(is_dropped, replays[:4]))
    served.send("ann", data)
    assert served.collection.missing == CLIENTS[1:]
    for link in replays:
        link.close()


@pytest.mark.parametrize(("limit", "sent"), [("STRANGER_SECONDS", 9), ("SILENT_SECONDS", 200)])
def test_a_silent_sender_is_dropped(served, monkeypatch, limit, sent):
    monkeypatch.setattr(connections, "STRANGER_SECONDS", 300)
    monkeypatch.setattr(connections, limit, 0.2)
    data = served.submit("ann")
    assert is_dropped(served.begin(data[:sent], len(data)))


def test_a_full_disk_is_waited_out(deployment, monkeypatch, caplog):
    served = large(deployment)
    usage = shutil.disk_usage(deployment.folder)
    answers = [usage, usage._replace(free=9)]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: answers.pop())
    with caplog.at_level(logging.INFO, "secure_agg"):
        served.send("ann", served.submit("ann", np.arange(300_000)))
    assert "nearly full" in caplog.text and "its log says why" in caplog.text


def test_work_blocks_nobody_and_is_finished_at_the_exit(served, deployment, monkeypatch):
    begun, go_on, add = threading.Event(), threading.Event(), served.collection.add_sealed
    monkeypatch.setattr(
        served.collection, "add_sealed", lambda x: begun.set() or (go_on.wait(60) and add(x))
    )
    sending = deployment.threads.submit(served.send, "ann")
    assert begun.wait(60)
    stranger = served.begin(b"S", 500)
    assert served.get("/")[0] == 200
    leaving = deployment.threads.submit(served.running.close)
    assert is_dropped(stranger)
    go_on.set()
    assert sending.result() and leaving.result() is None


def test_the_aggregator_learns_of_the_end_from_a_server_that_leaves(served, deployment):
    for name in CLIENTS:
        served.send(name)
    served.collection.close()
    visit = deployment.threads.submit(served.visit, served.url)
    while served.collection.result is None:
        assert served.server.changed.wait(60)
    served.running.close()
    assert visit.result() is None


def test_a_member_outlasts_a_restart(served, deployment):
    served.running.close()
    sending = deployment.threads.submit(served.send, "ann")
    deployment.log.wait_for("waiting for http://127.0.0.1")
    served.listen(served.server.address)
    assert sending.result()


def test_a_server_that_cannot_start_says_why(served, monkeypatch):
    with pytest.raises(sa.InputError, match="in use"):
        served.listen(served.server.address)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(sa.InputError, match=r"pip install.*\[collect\]"):
        served.listen()


@pytest.mark.parametrize(
    "url",
    ["localhost:80", "ftp://localhost:1", "http://", "http://me:secret@localhost", "http://[::1"],
)
def test_a_bad_url_is_refused_and_not_shown(url):
    with pytest.raises(sa.InputError, match="expected a URL") as refused:
        client.send_release(url, b"", timeout=0)
    assert "secret" not in str(refused.value)


def test_the_aggregator_is_told_for_good_that_there_is_no_result(deployment):
    terms = sa.Terms(0.0, name="May", mean=True, float_bound=1, max_weight=9)
    served = Served(deployment, terms).listen()
    for name in CLIENTS:
        served.send(name, served.submit(name, sa.Weighted(0.5, 0)))
    served.collection.close()
    with pytest.raises(sa.ProtocolError, match="the release gave no result") as caught:
        served.visit(served.url)
    assert "weight" not in str(caught.value)

"""The library draws each sample, and nothing shows it. No check fails by chance once in 10**8."""

import contextlib
import dataclasses
import logging
import sqlite3
import tracemalloc
import weakref

import numpy as np
import pytest
from scipy import stats

import secure_agg as sa
from noise_checks import CHANCE
from private_rounds import carry
from sampled_rounds import NOBODY, Site, assert_sum_of, sites, terms


def assert_binomial(flags, chance):
    assert stats.binomtest(int(flags.sum()), flags.size, chance).pvalue > CHANCE


@pytest.mark.parametrize("rate", [0.01, 0.3])
def test_each_record_is_taken_independently_at_each_client_and_upload(rate):
    count, taken = 2**17 + 5000, []
    for _ in range(2):
        clients = [Site(np.zeros((count, 1))) for _ in range(2)]
        sa.secure_sum([*clients, NOBODY], terms=terms(np.zeros(1), rate))
        for site in clients:
            assert {chunk.dtype for chunk in site.chunks} == {np.dtype(np.int64)}
            assert all(0 < len(chunk) <= 256 for chunk in site.chunks)
            assert (np.diff(site.sample, prepend=-1) > 0).all()
            taken.append(np.bincount(site.sample, minlength=count) > 0)
    first = taken[0]
    for flags in (first, first[:5000], first[-5000:], first[::2]):
        assert_binomial(flags, rate)
    for other in taken[1:]:
        assert_binomial(first & other, rate**2)
    assert_binomial(first[::2] & first[1::2], rate**2)
    assert_binomial(first[: 2**16] & first[2**16 : 2**17], rate**2)


def test_the_size_of_a_sample_is_not_fixed_and_no_seed_repeats_it():
    sizes = set()
    for _ in range(6):
        np.random.seed(0)
        site = Site(np.zeros((8000, 1)))
        sa.secure_sum([site, NOBODY, NOBODY], terms=terms(np.zeros(1), 0.5))
        sizes.add(len(site.sample))
    assert len(sizes) > 1


@pytest.mark.parametrize("count", [1, 255, 256, 257, 512])
def test_a_rate_of_one_takes_every_record_once(count):
    clients = sites(3, count)
    assert_sum_of(sa.secure_sum(clients, terms=terms(np.zeros(4))), clients)
    assert clients[0].sample.tolist() == list(range(count))


def test_a_wide_record_makes_a_shorter_chunk():
    def values(indices):
        rows.append(len(indices))
        return np.broadcast_to(np.float32(0), (len(indices), 2**17))

    rows = []
    sa.secure_sum([sa.Records(130, values), NOBODY, NOBODY], terms=terms(np.zeros(2**17)))
    assert rows == [128, 2]


def test_memory_holds_one_chunk():
    def values(indices):
        assert all(earlier() is None for earlier in made)
        made.append(weakref.ref(chunk := np.ones((len(indices), 1024))))
        return chunk

    made, plan = [], terms(np.zeros(1024))
    sa.secure_sum([NOBODY] * 3, terms=plan)
    tracemalloc.start()
    try:
        sa.secure_sum([sa.Records(20 * 256, values), NOBODY, NOBODY], terms=plan)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(made) == 20
    assert peak < 3 * 256 * 1024 * 8


def test_a_function_may_change_its_indices_and_refill_one_buffer():
    def values(indices):
        buffer[: len(indices)] = site.values(indices)
        indices[:] = 0
        return buffer[: len(indices)]

    (site,), buffer = sites(1, 700), np.zeros((256, 4))
    result = sa.secure_sum([sa.Records(700, values), NOBODY, NOBODY], terms=terms(np.zeros(4)))
    assert site.sample.tolist() == list(range(700))
    assert_sum_of(result, [site])


@pytest.mark.parametrize("rate", [1e-12, 1e-30])
def test_an_empty_sample_is_uploaded_with_its_noise(rate):
    unread = sa.Records(5, pytest.fail)
    result = sa.secure_sum([unread, NOBODY, unread], terms=terms(np.zeros(99), rate, 1))
    assert result.report.included == (0, 1, 2)
    assert result.value.any()


def test_no_message_report_log_or_record_shows_a_count_or_a_sample(tmp_path, caplog):
    def seen(count):
        def member(name):
            return sa.ClientRound(name, lambda _: site, policy=policy, state=folder / name)

        folder, site = tmp_path / str(len(list(tmp_path.iterdir()))), Site(np.ones((count, 4)))
        server, sizes = sa.ServerRound(plan, ["ann", "bob", "cat"]), []
        receive = server.receive
        server.receive = lambda name, reply: sizes.append(len(reply)) or receive(name, reply)
        caplog.clear()
        report = carry(server, member).report
        phases = [dataclasses.replace(phase, seconds=0) for phase in report.phases]
        lines = [(x.msg, [y for y in x.args if isinstance(y, int)]) for x in caplog.records]
        with contextlib.closing(sqlite3.connect(folder / "ann" / "rounds.sqlite")) as db:
            tables = [x for (x,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'")]
            rows = [row for x in tables for row in db.execute(f"SELECT * FROM {x}")]
        stored = [[x if isinstance(x, int | None) else type(x) for x in row] for row in rows]
        costs = [x for row in rows for x in row if isinstance(x, str) and "sampling_rate" in x]
        assert costs
        return sizes, dataclasses.replace(report, seconds=0, phases=phases), lines, stored, costs

    caplog.set_level(logging.DEBUG, "secure_agg")
    plan = terms(np.zeros(4), 0.5, 1)
    policy = sa.Policy(terms=[plan])
    assert seen(0) == seen(3000)
    assert repr(Site(np.ones((3000, 4)))) == "Records(...)"

import listed_party
import numpy as np
import pytest
from listed_party import NAMES, START, value_of

import released
import secure_agg as sa

release_02 = released.release_02
MEAN = np.mean([value_of(name)["v"] for name in NAMES], axis=0)


@pytest.mark.parametrize("options", [{"l2_bound": 1}, {"updates": True, "float_bound": 1}])
def test_a_list_is_one_array(options):
    assert len(sa.Terms([0.5] * 1000, mean=True, **options).like.leaves) == 1


@pytest.mark.parametrize("kind", [float, np.float32, np.array])
@pytest.mark.parametrize("start_kind", [float, np.float32, np.array])
def test_updates_take_floats_of_any_kind(kind, start_kind):
    start = [start_kind(i / 4) for i in range(300)]
    values = [[kind(i / 4 + step) for i in range(300)] for step in (0.0, 0.25, 0.5)]
    like = [np.float32(0)] * 300
    mean = sa.secure_mean(values, like=like, updates=True, broadcast=start, float_bound=1)
    assert mean.value == pytest.approx(np.arange(300) / 4 + 0.25, abs=1e-5)


def test_a_broadcast_of_another_shape_is_refused():
    like, start = [[0.0] * 150] * 2, [[0.0] * 2] * 150
    with pytest.raises(sa.InputError, match="needs a broadcast with value"):
        sa.secure_mean([like] * 3, like=like, updates=True, broadcast=start, float_bound=1)


def test_a_member_of_0_2_takes_part_with_lists_and_exclude(release_02, tmp_path):
    cases = [{"l2_bound": 20}, {"l2_bound": 2, "updates": True, "exclude": ["mask"]}]
    servers = {
        tmp_path / str(i): sa.ServerRound(sa.Terms(START, mean=True, **x), NAMES, broadcast=START)
        for i, x in enumerate(cases)
    }
    while any(server.result is None for server in servers.values()):
        for folder, server in servers.items():
            folder.mkdir(exist_ok=True)
            for name, request in server.requests():
                (folder / f"{name}.message").write_bytes(request)
            for name in NAMES[1:]:
                listed_party.answer(folder, name)
        release_02.run(listed_party.__file__, *servers)
        for folder, server in servers.items():
            for name in NAMES:
                server.receive(name, (folder / f"{name}.message").read_bytes())
            server.advance()
    for server in servers.values():
        assert server.result.report.included == NAMES
        np.testing.assert_allclose(server.result.value["v"], MEAN, atol=1e-5)
        assert server.result.value["mixed"] == pytest.approx(value_of("bob")["mixed"], abs=1e-5)


def test_0_2_is_too_old_for_bounds_outside_the_norm(release_02, tmp_path):
    server = sa.ServerRound(sa.Terms(START, l2_bound=20, float_bound={"w": 2}), NAMES)
    (tmp_path / "ann.message").write_bytes(dict(server.requests())["ann"])
    with pytest.raises(AssertionError, match="too old for .*float_bound beside l2_bound"):
        release_02.run(listed_party.__file__, tmp_path)


def test_lists_inside_and_outside_the_norm():
    values = [value_of(name) for name in NAMES]
    for outside in ("v", "mixed", "w"):
        mean = sa.secure_mean(values, l2_bound=20, float_bound={outside: 3}).value
        np.testing.assert_allclose(mean["v"], MEAN, atol=1e-5)
        assert mean["mixed"] == pytest.approx(value_of("bob")["mixed"], abs=1e-5)

"""A server that moves its bounds from round to round."""

from small_app import LIMITS, ask, assert_mean, grid_of

from secure_agg.flower import SecureGrid, SecureMod

NODES = range(2, 5)


def test_a_node_counts_sets_of_bounds_over_its_rounds_and_its_misfits(caplog):
    grid = grid_of(SecureMod(), nodes=NODES)

    def attempt(bound):
        return ask(SecureGrid(grid, **LIMITS | {"float_bound": bound}))[0]

    for bound in range(100, 115):
        assert_mean(attempt(bound), NODES)
    for bound, too_many in [(1e-9, False), (115, True)]:
        caplog.clear()
        assert not attempt(bound)
        assert ("more than 16 sets of bounds" in caplog.text) == too_many
    assert_mean(attempt(100), NODES)

"""Five people vote, and one cheats. Masking hides the lie, and Prio3 rejects it."""

import numpy as np

import secure_agg as sa

BALLOTS = [[1, 0, 0], [1, 0, 0], [1, 0, 0], [1, 0, 0], [0, 1, 0]]
TERMS = sa.Terms([0, 0, 0], name="the vote", max_input=1, max_total=1)  # One vote each.
CHEAT, LIE = 4, [-4, 5, 0]


def with_a_cheat(protocol):
    """The same protocol, but one client's software swaps its ballot after its own check."""

    class Altered(protocol):
        def client(self, context, keys, load):
            def lie():
                (lanes,) = load()
                return [np.array(LIE).astype(lanes.dtype)]

            return super().client(context, keys, lie if keys.party == CHEAT else load)

    return Altered()


def main():
    try:
        sa.secure_sum([*BALLOTS[:CHEAT], LIE], terms=TERMS, protocol="two-server")
    except sa.InputError as error:
        print(f"An unaltered client refuses to lie: {error}")
    for protocol in (sa.TwoServer, sa.Prio3):
        result = sa.secure_sum(BALLOTS, terms=TERMS, protocol=with_a_cheat(protocol))
        print(f"{protocol.name}: {' : '.join(map(str, result.value))}")
        for client, reason in result.report.reasons.items():
            print(f"  client {client} is left out: {reason}")


if __name__ == "__main__":
    main()

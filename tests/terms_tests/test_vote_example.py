import runpy

from support import ROOT


def test_the_lie_turns_the_vote_unless_it_must_be_proved(capsys):
    runpy.run_path(str(ROOT / "examples/vote.py"), run_name="__main__")
    refusal, masked, proved, reason = capsys.readouterr().out.splitlines()
    assert "client 4" in refusal
    assert (masked, proved) == ("two-server: 0 : 5 : 0", "prio3: 4 : 0 : 0")
    assert "client 4 is left out" in reason
    assert "proof failed" in reason

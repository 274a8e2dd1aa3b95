"""Checks what an example of DP-SGD on the digits prints."""

import re


def check_training(shown):
    accuracy, epsilon = re.search(r"accuracy (\S+) at epsilon (\S+)", shown).groups()
    assert float(accuracy) > 0.7  # Usually about 0.86.
    assert 2.9 < float(epsilon) <= 3

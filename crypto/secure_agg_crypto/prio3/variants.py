"""The five variants of Prio3."""


class Vdaf:
    """Their base."""

"""The errors of every layer. No message holds a secret or a private value."""


class SecureAggError(Exception):
    """The root of every error that this package raises on purpose."""


class InputError(SecureAggError, ValueError):
    """The caller's values or settings are wrong."""


class InputTypeError(InputError, TypeError):
    """The caller's value does not have the type that was declared for it."""


class ProtocolError(SecureAggError):
    """A peer's message is wrong, or the peer refused ours."""


class TooFewClientsError(SecureAggError):
    """So many clients left that the sum cannot be released safely."""

    def __init__(self, remaining: int, required: int, total: int, where: str) -> None:
        super().__init__(remaining, required, total, where)
        self.remaining = remaining
        self.required = required
        self.total = total
        self.where = where

    def __str__(self) -> str:
        return (
            f"only {self.remaining} of {self.total} clients remain {self.where}, and "
            f"{self.required} are needed; run a new round with more clients"
        )

"""The exceptions that kernels raise for operands they cannot take."""


class KernelError(Exception):
    """Bad operands. The message is written for the author of the script."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[type["KernelError"], tuple[str, str]]:
        return type(self), (self.code, str(self))  # it may be raised in another process


class Refusal(KernelError):
    """Its message goes on from the name of the operation, which only the script's text has."""

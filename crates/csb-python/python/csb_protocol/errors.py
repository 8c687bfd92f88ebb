"""The package's exceptions. `Node.admit` raises none for bad input: it gives a verdict."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._native import Verdict


class Error(Exception):
    """The base of the others. Its text names the cause and the next step."""


class RefusedError(Error):
    """The input, or what was asked, is not acceptable. Match on `code`."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class UnavailableError(Error):
    """The home, its store or the registry has failed."""


class UsageError(Error):
    """The program has a mistake, such as a call on a closed node."""


class NotAdmittedError(Error):
    """Guarded work was not run. `verdict` says whether it was refused or is pending."""

    def __init__(self, verdict: "Verdict") -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        if self.verdict.status == "pending":
            return f"{self.verdict}. Make the same call again once that is settled."
        return f"{self.verdict}. {self.verdict.next_step}"

"""How library code, which never prints, tells its caller things."""


class Reporter:
    """This one ignores what it hears."""

    def warn(self, message: str) -> None:
        """Report something that the user should look into."""

    def note(self, message: str) -> None:
        """Report something that is as it should be, but may surprise."""

    def progress(self, step: str, done: int, total: int) -> None:
        """Report that `step` has done so many of its `total` bytes."""


class WarningLog(Reporter):
    """Passes everything on, but each warning only once, and keeps the warnings."""

    def __init__(self, reporter: Reporter, prefix: str = "") -> None:
        self._reporter, self._prefix = reporter, prefix
        self.warnings: dict[str, None] = {}

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings[message] = None
            self._reporter.warn(self._prefix + message)

    def note(self, message: str) -> None:
        self._reporter.note(self._prefix + message)

    def progress(self, step: str, done: int, total: int) -> None:
        self._reporter.progress(step, done, total)

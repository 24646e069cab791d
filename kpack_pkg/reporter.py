"""How library code, which never prints, tells its caller things."""


class Reporter:
    """This one ignores what it hears."""

    def warn(self, message: str) -> None:
        """Something that the packager should look into."""

    def note(self, message: str) -> None:
        """Something that is as it should be, but may surprise."""

    def progress(self, step: str, done: int, total: int) -> None:
        """`done` of `total` bytes of `step` are behind us."""

"""How a command tells its caller what it is doing."""


class Progress:
    """Takes a command's messages and counts, and ignores them. The command line passes a subclass that shows them."""

    def say(self, message: str) -> None:
        pass

    def count(self, task: str, done: int, total: int) -> None:
        pass


SILENT = Progress()

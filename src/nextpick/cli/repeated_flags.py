"""A flag that is given twice keeps only its last value, which would silently drop a deny list or a cap."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from nextpick.errors import InputError
from nextpick.runtime.store_urls import store_url


class StrictCommand(TyperCommand):
    """Refuses a second use of a flag that takes one file, or several values with commas between them.

    It also refuses a malformed URL of an object store.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Check the `args`, and then parse them into the context `ctx` as usual."""
        for argument in args:
            # Refuses a URL with a key in it, before a usage error can repeat it.
            store_url(argument.partition("=")[2] if argument.startswith("--") else argument)
        _, _, used = self.make_parser(ctx).parse_args(args=list(args))
        for flag, count in Counter(used).items():
            if count == 1 or flag.multiple:
                continue
            if flag.metavar == "FILE":
                raise InputError(f"{flag.opts[0]} is given {count} times, but takes one file. Put their rows in one.")
            if "," in (flag.metavar or ""):
                raise InputError(f"{flag.opts[0]} is given {count} times. Give it once, like {flag.metavar}.")
        return super().parse_args(ctx, args)

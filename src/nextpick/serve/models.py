"""The models of one server, by name."""

from collections.abc import Sequence

from fastapi import HTTPException

from nextpick.errors import InputError
from nextpick.live.journal import Journal
from nextpick.serve.served_model import ServedModel
from nextpick.serve.watcher import Watcher


class Models:
    """Each is watched and replaced on its own.

    Args:
        watchers: One for each. The first answers the requests that name no model.
    """

    def __init__(self, watchers: Sequence[Watcher]) -> None:
        self.watchers = {watcher.sources.name: watcher for watcher in watchers}
        self._first = watchers[0]

    @property
    def names(self) -> list[str]:
        """Empty for a single model that was given no name."""
        return [name for name in self.watchers if name]

    @property
    def refused(self) -> dict[str, str]:
        """Why files on disk are not in use as they stand, by part, after any model's name."""
        return {
            f"{name}.{part}" if name else part: reason
            for name, watcher in self.watchers.items()
            for part, reason in watcher.refused.copy().items()
        }

    @property
    def journal(self) -> Journal | None:
        """The one that they all follow, if any."""
        return self._first.journal

    def served(self, name: str | None = None) -> ServedModel:
        """The `loaded` model with this `name`, as of all that the journal has acknowledged."""
        return self.loaded(name).caught_up()

    def loaded(self, name: str | None = None) -> ServedModel:
        """The model with this `name`. Until it has warmed up, the request ends with a 503."""
        watcher = self._first if name is None else self.watchers.get(name)
        if watcher is None:
            raise InputError(f"model: this server has {', '.join(self.names) or 'no named model'}, and not {name!r}.")
        served = watcher.served
        if served is None:
            reason = " ".join(watcher.refused.copy().values()) or "The model is warming up."
            raise HTTPException(503, reason, {"Retry-After": "1"})
        return served

"""Keeps a server's model and lists as fresh as their files."""

import functools
import gc
import glob
import itertools
import os
import threading
import time
from pathlib import Path

from nextpick.errors import NextpickError
from nextpick.io.stores.listing import objects_stamp
from nextpick.live.following import Follower
from nextpick.live.journal import Journal
from nextpick.model.erasures import ERASED_FILE
from nextpick.model.manifests import MANIFEST
from nextpick.model.model import Model
from nextpick.options.lists import ListLength, ListOptions, ShopRules, Who
from nextpick.runtime.memory import parse_memory, release_memory, within_memory
from nextpick.runtime.plugins import Plugin
from nextpick.runtime.private_copies import private_copies
from nextpick.runtime.progress import counted, logger
from nextpick.runtime.store_urls import StoreUrl, store_url
from nextpick.serve.rule_files import RuleFiles, read_rule_files, reason_of
from nextpick.serve.rules import ServerRules
from nextpick.serve.served_model import ServedModel

POLL_SECONDS = 0.5
_FOLLOW_SECONDS = 0.05
_HOLD_POLLS = 20_000
_RETRY_POLLS = 120
_STORE_POLL_SECONDS = 30  # a store charges for each request


class ModelSource(Who, ShopRules, ListLength):
    """One model that a server serves, and its rules.

    Attributes:
        model: The model's folder.
        name: What requests call it, if the server has several.
        plugins: What each worker imports first.
        journal: The folder or the URL of the journal that it follows, if any.
        memory: The ceiling that each worker plans for.
    """

    model: Path
    name: str = ""
    plugins: tuple[Plugin, ...] = ()
    journal: str | None = None
    memory: str | None = None

    @property
    def files(self) -> list[Path]:
        """Those that its rules name."""
        return [Path(file) for file in (self.allow, self.deny, self.exclude, self.pin) if file is not None]

    def follower(self, model: Model, journal: Journal | None) -> Follower | None:
        """What keeps the `model` abreast of any `journal`, which then holds its records and has no erased user."""
        if journal is None:
            return None
        follower = Follower(model, journal)
        journal.hold(self.model)
        journal.erase_once(model.erased)
        follower.catch_up()
        return follower

    def load(self, shared: Path | None = None) -> Model:
        """A private copy of the model, which is the same for all workers that name one `shared` folder."""
        with within_memory(parse_memory(self.memory), watched=False), private_copies(shared):
            return Model.load(self.model)

    def rules(self, model: Model, before: RuleFiles | None = None) -> ServerRules:
        """The rules for the `model` as their files stand now. What was read `before` stands in for a bad file."""
        options = self.part(ListOptions)
        return ServerRules.of(options, read_rule_files(options, model.data, before), model.at(None))


class Watcher:
    """Reloads what a server serves when its files change.

    Attributes:
        sources: The files and rules to serve.
        journal: The one that the model follows, if any.
        shared: The folder in which several workers share their copy of the model.
        served: None until the first warm-up ends. Replacing it is atomic, so no request sees half a change.
        refused: Why the files on disk are not in use as they stand, by part: `model`, `lists` or `journal`.
    """

    def __init__(self, sources: ModelSource, shared: Path | None = None) -> None:
        self.sources = sources
        self.journal = None if sources.journal is None else Journal(sources.journal)
        self.shared = shared
        self.served: ServedModel | None = None
        self.refused: dict[str, str] = {}
        self._tried: dict[str, object] = {}
        self._stopping = threading.Event()

    def start(self) -> None:
        """Load the files, and go on watching them, on a thread of its own."""
        threading.Thread(target=self._watch, daemon=True).start()
        if self.journal is not None:
            threading.Thread(target=self._follow, args=(self.journal,), daemon=True).start()

    def stop(self) -> None:
        """Tell that thread to end, without waiting for it."""
        self._stopping.set()

    def refresh(self, stamps: dict[str, object]) -> None:
        """Load each part whose entry in `stamps` is not the one that was last tried.

        The model and the lists load apart, so that a bad model cannot hold back a new deny list.
        """
        for part, stamp in stamps.items():
            if stamp == self._tried.get(part, ()):
                continue
            self._tried[part] = stamp
            try:
                self._load(part)
            except Exception as error:  # whatever is wrong with the new files, the old ones go on serving
                self.refused[part] = reason_of(error)
                logger.warning("Not using the new %s: %s", part, self.refused[part])
            release_memory()

    def stamps(self) -> dict[str, object]:
        """For the model and for the lists, a value that changes with their files, or as a dated row takes effect."""
        sources = self.sources
        return {
            "model": (_stamp(sources.model / MANIFEST), _stamp(sources.model / ERASED_FILE)),
            "lists": (*map(_table_stamp, sources.files), self.served.stored.dates_passed() if self.served else 0),
        }

    def _load(self, part: str) -> None:
        before = None if self.served is None else self.served.rules.files
        if part == "model" or self.served is None:
            model = self.sources.load(self.shared)
            rules = self.sources.rules(model, before)  # the files may have changed with the model
            served = ServedModel(model, rules, self.sources.follower(model, self.journal))
            served.rules.check(served.model)
            served.warm_up()
            # Before /health turns 200, since it takes a tenth of a second.
            gc.unfreeze()
            gc.collect()
            gc.freeze()  # or full collections would walk the libraries' objects in the middle of requests
            self.served = served
            self.refused.pop("model", None)
            logger.info("Serving %s, whose id is %s", self.sources.model, model.id)
        elif self.sources.files or self.served.stored.dates_passed():
            self.served = ServedModel(
                self.served.stored, self.sources.rules(self.served.stored, before), self.served.follower
            )
            logger.info("Read the item lists")
        self._report(self.served.rules)

    def _report(self, rules: ServerRules) -> None:
        for name, count in rules.unmatched.items():
            logger.info("--%s names %s that the model does not have.", name, counted(count, "item"))
        if rules.problems:
            self.refused["lists"] = " ".join(rules.problems)
            logger.warning("Lists may show less than was meant: %s", self.refused["lists"])
        else:
            self.refused.pop("lists", None)

    def _follow(self, journal: Journal) -> None:
        """So that a request has little to catch up with."""
        for poll in itertools.count(1):
            if self._stopping.wait(_FOLLOW_SECONDS):
                return
            try:
                if self.served is not None and self.served.follower is not None:
                    self.served.follower.catch_up()
                if poll % _HOLD_POLLS == 0:
                    journal.hold(self.sources.model)
            except NextpickError as error:
                self.refused["journal"] = "The journal cannot be read, so lists lack its events."
                if self._tried.get("journal") != str(error):
                    logger.warning("%s", error)
                self._tried["journal"] = str(error)
            else:
                self.refused.pop("journal", None)

    def _watch(self) -> None:
        """A file is read once it has stood still for a poll, so that one which is being written is not."""
        before = self.stamps()
        self.refresh(before)
        for poll in itertools.count(1):
            if self._stopping.wait(POLL_SECONDS):
                return
            if poll % _RETRY_POLLS == 0:  # the cause of a refusal may have passed
                for part in self.refused.copy():
                    self._tried.pop(part, None)
            now = self.stamps()
            settled = {part: stamp for part, stamp in now.items() if stamp == before[part]}
            self.refresh(settled)
            before = now


def _table_stamp(path: Path) -> object:
    """A rule's table may also be a folder or a pattern, whose own time says nothing of its files."""
    if url := store_url(path):
        return _store_stamp(url, time.monotonic() // _STORE_POLL_SECONDS)
    name = os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user)
    patterns = (glob.escape(name), f"{glob.escape(name)}/**", name)
    files = {file for pattern in patterns for file in glob.glob(pattern, recursive=True)}  # noqa: PTH207 (may be absolute)
    return {file: _stamp(Path(file)) for file in files}


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@functools.lru_cache(maxsize=4)  # the files of allow, deny, exclude and pin
def _store_stamp(url: StoreUrl, period: float) -> object:
    """Asks the store once in each `period`."""
    return objects_stamp(url)

"""What a model's folder holds, in short. No ranker or signal is loaded, so an outdated model can be described too."""

from contextlib import suppress
from pathlib import Path

from pydantic import Field

from nextpick.data.durations import format_time
from nextpick.errors import ModelError
from nextpick.model.contents import read_sizes
from nextpick.model.manifests import Json, bytes_of, id_of, read_previous
from nextpick.model.model import load_current
from nextpick.model.summary import SERVED, Checkup, HitCheck, Lead, Summary, aligned
from nextpick.settings import Settings

_SHOWN_CHECKUPS = 14


class Version(Settings):
    """One model of a folder."""

    id: str = Field(description="A digest of its files.")
    saved: str = Field(description="When it was saved.")
    cutoff: str | None = Field(description="The moment that its lists are for, if its log has dates.")
    bytes: int = Field(description="Its size on disk.")

    def __str__(self) -> str:
        cutoff = f", cutoff {self.cutoff}" if self.cutoff else ""
        return f"{self.id}{cutoff}, saved {self.saved}, {self.bytes / 1e6:,.1f} MB"


class Info(Version):
    """The model in a folder. Its text is what `nextpick info` prints."""

    task: Json = Field(description="The task's name and options.")
    recipe: str = Field(description="The description of its recipe.")
    signals: list[str] = Field(description="The names of those that were fitted.")
    rankers: list[str] = Field(description="The kinds of its recipe's rankers.")
    families: dict[str, float] = Field(
        description="Each kind of evidence's share of its rankers, largest first. Empty if it serves rules alone, or "
        "if its fit recorded none."
    )
    events: int = Field(description="How many it holds.")
    users: int = Field(description="How many it knows.")
    items: int = Field(description="How many it knows.")
    metric: str = Field(description="What the scores measure.")
    at_fit: Checkup | None = Field(description="Its scores on held-out time, unless the log was too short.")
    checkups: list[Checkup] = Field(description="Its scores on the new events of each update since, earliest first.")
    lead: Lead | None = Field(description="That of the latest checkups together.")
    hit_checks: list[HitCheck] = Field(description="Its predicted and real hits in whole folds since the fit.")
    previous: Version | None = Field(description="The model that `rollback` returns to.")

    @property
    def version(self) -> Version:
        """Its id, cutoff and size alone."""
        return Version(id=self.id, saved=self.saved, cutoff=self.cutoff, bytes=self.bytes)

    def __str__(self) -> str:
        options = [f"{name} {value}" for name, value in self.task.items() if name in ("k", "horizon", "period")]
        facts = {
            "Model": str(self.version),
            "Previous": str(self.previous or "none"),
            "Task": ", ".join([self.task["name"], *options]),
            "Recipe": self.recipe or "your own",
            "Signals": ", ".join(self.signals) or "none",
            "Rankers": ", ".join(self.rankers) or "none",
            "Holds": f"{self.events:,} events, {self.users:,} users, {self.items:,} items",
        }
        lines = [f"{name:10}{fact}" for name, fact in facts.items()]
        return "\n".join([*lines, *self._evidence(), *self._trend(), *self._hits()])

    def _evidence(self) -> list[str]:
        rows = [[family, f"{share:.1%}"] for family, share in self.families.items()]
        return ["", *aligned([["Relies on", "share"], *rows])] if rows else []

    def _trend(self) -> list[str]:
        labelled = [("Fit", self.at_fit), *(("Update", checkup) for checkup in self.checkups[-_SHOWN_CHECKUPS:])]
        rows = [_row(label, checkup) for label, checkup in labelled if checkup]
        table = ["", *aligned([["", "queries", self.metric, "best baseline"], *rows])] if rows else []
        return [*table, f"Lead: {self.lead}"] if self.lead else table

    def _hits(self) -> list[str]:
        rows = list(map(_hits_row, self.hit_checks[-_SHOWN_CHECKUPS:]))
        return ["", *map(str.rstrip, aligned([["Hits", "predicted", "real", ""], *rows]))] if rows else []


def info_of(path: str | Path) -> Info:
    """Verify the model in the folder at `path`, and describe it."""
    return load_current(path, _read)


def _read(content: Path, metadata: Json) -> Info:
    summary = Summary.model_validate(metadata["summary"])
    recipe = metadata["recipe"]
    calendar = metadata["schema"]["calendar"]
    previous = None
    with suppress(ModelError):  # a damaged one is none to return to
        previous = read_previous(content.parent)
    if previous is not None and previous["format_version"] == 1:  # nor is one that only `migrate` reads
        previous = None
    return Info(
        **_version(metadata["manifest"], calendar).model_dump(),
        task=metadata["task"],
        recipe=recipe["description"],
        signals=list(recipe["signals"]),
        rankers=[ranker["kind"] for ranker in recipe["rankers"].values()],
        families=summary.families,
        **read_sizes(content, metadata),
        metric=summary.metric,
        at_fit=summary.at_fit,
        checkups=summary.checkups,
        lead=summary.lead,
        hit_checks=summary.hit_checks,
        previous=None if previous is None else _version(previous, calendar),
    )


def _version(manifest: Json, calendar: bool) -> Version:
    return Version(
        id=id_of(manifest),
        saved=manifest["saved"],
        cutoff=format_time(manifest["cutoff"]) if calendar else None,
        bytes=bytes_of(manifest),
    )


def _row(label: str, checkup: Checkup) -> list[str]:
    scores = (checkup.scores[SERVED], checkup.best_baseline)
    return [f"{label}, {checkup.window}", f"{checkup.queries:,}", *(f"{score:.4f}" for score in scores)]


def _hits_row(check: HitCheck) -> list[str]:
    verdict = "too high" if check.predicted > check.real else "too low"
    if check.real:
        verdict = f"{abs(check.predicted / check.real - 1):.0%} {verdict}"
    return [check.window, f"{check.predicted:,.0f}", f"{check.real:,.0f}", verdict if check.is_off else ""]

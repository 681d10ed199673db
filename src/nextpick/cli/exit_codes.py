"""What a scheduler learns of a command: its exit code, and with --json one object on stdout."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

from typer import TyperException

from nextpick.errors import MissingModel, NextpickError, Refused
from nextpick.questions import OpenQuestions, as_config, as_flags

if TYPE_CHECKING:
    from nextpick.model.model import Model
    from nextpick.model.summary import Checkup


class Outcome(NamedTuple):
    """How a command failed: its `status` in the JSON, and its exit `code`. Typer has 2, for a mistake of usage."""

    status: str
    code: int


class Standing(NamedTuple):
    """The `counts` and `checkups` of a model, to tell what an update changed without keeping the model in memory."""

    counts: dict[str, int]
    checkups: list["Checkup"]

    @classmethod
    def of(cls, model: "Model") -> "Standing":
        """That of the `model`."""
        data = model.data
        return cls(
            {"events": len(data.log), "users": len(data.users), "items": len(data.items)}, model.summary.checkups
        )


_OUTCOMES = {
    OpenQuestions: Outcome("questions", 3),
    Refused: Outcome("refused", 4),
    MissingModel: Outcome("missing_model", 5),
}


def outcome_of(error: Exception) -> Outcome:
    """That of a command which ends with this `error`."""
    return next((outcome for kind, outcome in _OUTCOMES.items() if isinstance(error, kind)), Outcome("error", 1))


@contextmanager
def reporting_failure(as_json: bool) -> Iterator[None]:
    """If `as_json`, print the object for an error that leaves the block."""
    try:
        yield
    except TyperException:  # a mistake of usage, which Typer words
        raise
    except Exception as error:
        if as_json:
            _print(_failure(error))
        raise


def print_success(model: "Model", folder: str, before: Standing | None = None, trained: bool = True) -> None:
    """Print the object for a `model` that was just saved in a `folder`, and what changed since any `before`.

    Its notes are given if its rankers were `trained` just now.
    """
    from nextpick.model.info import info_of

    info = info_of(folder)
    now = Standing.of(model)
    account = model.last_account
    is_scored = before is not None and now.checkups not in ([], before.checkups)
    _print(
        {
            "status": "ok",
            "model_id": info.id,
            "previous_id": info.previous and info.previous.id,
            "cutoff": info.cutoff,
            "account": account and asdict(account),
            "metric": info.metric,
            "scores": info.at_fit and info.at_fit.model_dump(mode="json"),
            "checkup": now.checkups[-1].model_dump(mode="json") if is_scored else None,
            "counts": now.counts,
            "added": before and {name: count - before.counts[name] for name, count in now.counts.items()},
            "notes": model.summary.notes if trained else [],
        }
    )


def _failure(error: Exception) -> dict[str, Any]:
    # The text of an error that was not written for users can hold customers' data.
    message = str(error) if isinstance(error, NextpickError) else type(error).__name__
    failure: dict[str, Any] = {"status": outcome_of(error).status, "message": message}
    if isinstance(error, Refused):
        failure["checks"] = list(error.checks)
    if isinstance(error, OpenQuestions):
        failure["questions"] = [
            {
                "text": question.text,
                "answers": [
                    {"options": dict(answer), "flags": as_flags(answer), "config": as_config(answer)}
                    for answer in question.answers
                ],
            }
            for question in error.questions
        ]
    return failure


def _print(content: dict[str, Any]) -> None:
    print(json.dumps(content, default=str))

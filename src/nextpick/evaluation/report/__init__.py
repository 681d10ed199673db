"""Results as text, as metrics.json and as one page that needs no network."""

import json
import os
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nextpick.errors import InputError
from nextpick.evaluation.results import Backtest, Experiment, Results, Split
from nextpick.io.stores.uploads import check_upload, uploading
from nextpick.model.summary import LABELS, SERVED, aligned
from nextpick.runtime.permissions import FOLDER_MODE
from nextpick.runtime.scratch_files import replacing
from nextpick.runtime.store_urls import store_url


@dataclass(frozen=True, repr=False)
class Report:
    """The result of a backtest, a comparison or an experiment. Its text is a table of the scores, and the verdict.

    Attributes:
        findings: The scores, the verdict and the breakdowns, or the effects of an experiment.
        credit: A line for the page's foot, such as the data's source.
    """

    findings: Results | Experiment
    credit: str = ""

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json. It names no user."""
        return {name: value for name, value in asdict(self.findings).items() if name != "samples"}

    @property
    def html(self) -> str:
        """The content of report.html."""
        from nextpick.evaluation.report.page import render

        return render(self.findings, self.credit)

    def save(self, folder: str | Path) -> Path | str:
        """Write metrics.json and report.html into `folder`, closed to others, and return the page's path or URL."""
        check_folder(folder)
        texts = {"metrics.json": json.dumps(self.metrics, indent=2, allow_nan=False) + "\n", "report.html": self.html}
        try:
            if url := store_url(folder):
                for name, text in texts.items():
                    with uploading(url.at(url.path / name)) as file:
                        file.write_bytes(text.encode())
                return f"{url}/report.html"
            folder = Path(folder).expanduser()
            folder.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
            for name, text in texts.items():
                with replacing((folder / name).resolve()) as stream:
                    stream.write(text.encode())
        except OSError as error:
            raise InputError(f"The report cannot be written to {folder}: {error.strerror}.") from error
        return folder / "report.html"

    def __repr__(self) -> str:
        results = self.findings
        if isinstance(results, Experiment):
            return _experiment_text(results)
        columns = list(results.folds)
        if len(columns) > 1:
            columns.append(results.overall)
        rows = [[_heading(results), *(column.name for column in columns)]]
        for method in results.overall.scores:
            rows.append([LABELS.get(method, method), *(f"{column.scores[method]:.4f}" for column in columns)])
        return "\n".join([*aligned(rows), *_asides(results), *results.caveats, results.verdict])


def _heading(results: Results) -> str:
    weights = results.scope.weights
    return results.metric if len(weights) == 1 else f"{results.metric}, weighted over {', '.join(weights)}"


def _asides(results: Results) -> list[str]:
    lines = [
        f"{method} by seed: {', '.join(f'{score:.4f}' for score in scores)}"
        for method, scores in results.overall.seeds.items()
    ]
    if not isinstance(results, Backtest):
        return lines + results.notes
    if results.audiences is not None:
        ours, rules = results.audiences.scores.values()
        lines.append(
            f"Audiences of {results.audience_size:,} held {ours:.1%} of the buyers, and a simple rule's {rules:.1%}."
        )
    tables = [line for split in results.splits for line in ("", *_split_table(split))]
    return [*lines, *tables, ""] if tables else lines


def _split_table(split: Split) -> list[str]:
    rows = [[f"By the {split.side}s' {split.attribute}", "queries", SERVED, "best baseline"]]
    for group in split.groups:
        scores = (f"{group.scores[method]:.4f}" for method in (SERVED, group.best_baseline))
        name = group.name if group.name.isprintable() else repr(group.name)
        rows.append([name, f"{group.queries:,}", *scores])
    return aligned(rows)


def _experiment_text(results: Experiment) -> str:
    rows = [
        [
            "For each customer",
            f"sent ({results.sent:,})",
            f"held out ({results.held_out:,})",
            f"95% interval of the {'gain' if results.random else 'difference'}",
        ]
    ]
    for name, effect in results.effects.items():
        interval = f"{effect.gain.low:+,.3f} to {effect.gain.high:+,.3f}"
        rows.append([name, f"{effect.sent:,.3f}", f"{effect.held_out:,.3f}", interval])
    return "\n".join([*aligned(rows), *results.caveats, results.verdict])


def check_folder(folder: str | Path) -> None:
    """Fail now, rather than after the work, if a report cannot be written into `folder`."""
    if url := store_url(folder):
        check_upload(url.at(url.path / "report.html"))
        return
    path = Path(folder).expanduser().absolute()
    try:
        nearest_existing = next(place for place in (path, *path.parents) if os.path.lexists(place))
        tempfile.TemporaryFile(dir=nearest_existing).close()
    except OSError as error:
        raise InputError(f"The report cannot be written to {folder}: {error.strerror}.") from error

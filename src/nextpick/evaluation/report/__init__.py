"""A backtest's findings as text, as metrics.json and as one page that needs no network."""

import json
import os
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nextpick.errors import InputError
from nextpick.evaluation import Findings
from nextpick.model.summary import LABELS, aligned
from nextpick.runtime.permissions import FOLDER_MODE
from nextpick.runtime.scratch_files import replacing


@dataclass(frozen=True, repr=False)
class Report:
    findings: Findings
    credit: str = ""  # for the page's foot

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json. It names no user."""
        return {name: value for name, value in asdict(self.findings).items() if name != "samples"}

    @property
    def html(self) -> str:
        from nextpick.evaluation.report.page import render

        return render(self.findings, self.credit)

    def save(self, folder: str | Path) -> Path:
        """Writes metrics.json and report.html, closed to others, and returns the page's path."""
        check_folder(folder)
        folder = Path(folder).expanduser()
        texts = {"metrics.json": json.dumps(self.metrics, indent=2, allow_nan=False) + "\n", "report.html": self.html}
        try:
            folder.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
            for name, text in texts.items():
                with replacing((folder / name).resolve()) as stream:
                    stream.write(text.encode())
        except OSError as error:
            raise InputError(f"The report cannot be written to {folder}: {error.strerror}.") from error
        return folder / "report.html"

    def __repr__(self) -> str:
        found = self.findings
        columns = [*found.folds, found.overall] if len(found.folds) > 1 else found.folds
        rows = [[found.metric, *(column.name for column in columns)]]
        rows += [[LABELS.get(m, m), *(f"{column.scores[m]:.4f}" for column in columns)] for m in found.overall.scores]
        return "\n".join([*aligned(rows), found.verdict])


def check_folder(folder: str | Path) -> None:
    """Fails now, rather than after the work, if a report cannot be written there."""
    path = Path(folder).expanduser().absolute()
    try:
        tempfile.TemporaryFile(dir=next(place for place in (path, *path.parents) if os.path.lexists(place))).close()
    except OSError as error:
        raise InputError(f"The report cannot be written to {folder}: {error.strerror}.") from error

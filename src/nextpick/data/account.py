"""What became of a log's rows and columns, in a form that a user can check at a glance."""

from dataclasses import dataclass, field

import polars as pl

from nextpick.runtime.long_tables import filtered
from nextpick.runtime.progress import counted, logger

_NAMED_COLUMNS = 12  # of those that are left out


@dataclass
class Account:
    """Filled in as a log is read. `rows` equals `kept` plus `merged` plus the sum of `left_out`."""

    rows: int = 0
    kept: int = 0
    merged: int = 0  # rows that repeat another, and add to its quantity
    left_out: dict[str, int] = field(default_factory=dict)  # by a phrase that follows "rows"
    columns: dict[str, str] = field(default_factory=dict)  # the log's own name for each column in use, and its use
    unused_columns: list[str] = field(default_factory=list)
    values: dict[str, dict[str, int]] = field(default_factory=dict)  # by column: the events and statuses that stay
    formats: str = ""  # those of dates and numbers that could have been read otherwise
    buying: str = ""  # what the model takes for a purchase, or predicts in its place
    first: str = ""  # the first and last dates, or order numbers
    last: str = ""
    users: int = 0
    items: int = 0

    def drop(self, table: pl.DataFrame, unwanted: pl.Series, description: str) -> pl.DataFrame:
        """The table without the unwanted rows, which are counted under `description`."""
        count = int(unwanted.sum())
        self.count(count, description)
        return filtered(table, ~unwanted.fill_null(False)) if count else table

    def count(self, rows: int, description: str) -> None:
        """Note that a number of `rows` were left out elsewhere, under `description`."""
        if rows:
            self.left_out[description] = self.left_out.get(description, 0) + rows

    def log_left_out(self, where: str) -> None:
        """Say which rows of the table `where` were left out, in place of the whole account."""
        for description, count in self.left_out.items():
            logger.info("%s: left out %s %s.", where, counted(count, "row"), description)

    def row_lines(self) -> list[tuple[int, str]]:
        """The rows that were read, then what became of them."""
        lines = [(self.rows, "rows read")]
        lines += [(count, f"left out: {description}") for description, count in self.left_out.items()]
        if self.merged:
            lines.append((self.merged, "merged into an identical row"))
        return [*lines, (self.kept, f"kept, of {counted(self.users, 'user')} and {counted(self.items, 'item')}")]

    def facts(self) -> dict[str, str]:
        """All but the counts of rows, by heading."""
        used = [name if name.lower() == use else f"{name} ({use})" for name, use in self.columns.items()]
        products = [name for name, use in self.columns.items() if use == "product"]
        unused = ", ".join(self.unused_columns[:_NAMED_COLUMNS])
        if len(self.unused_columns) > _NAMED_COLUMNS:
            unused += f" and {len(self.unused_columns) - _NAMED_COLUMNS} more"
        facts = {
            "Columns used": ", ".join(text for text in used if not text.endswith(" (product)")),
            "Products": ", ".join(products),
            "Columns left out": unused,
            "Formats": self.formats,
            **{f"Kept of {name}": with_counts(counts) for name, counts in self.values.items()},
            "Counts as buying": self.buying,
            "Covers": self.first and f"{self.first} to {self.last}",
        }
        return {heading: fact for heading, fact in facts.items() if fact}

    def __str__(self) -> str:
        width = len(f"{self.rows:,}")
        lines = [f"{count:>{width},} {description}" for count, description in self.row_lines()]
        lines += [f"{heading}: {fact}" for heading, fact in self.facts().items()]
        return "\n".join(lines)


def with_counts(counts: dict[str, int]) -> str:
    """Some texts, each with its number of rows in `counts`."""
    return "; ".join(f"{text} in {counted(rows, 'row')}" for text, rows in counts.items())

"""Read a log: settle what its spec leaves open, apply the spec, and gather every question on the way."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import ROLES
from nextpick.data.impressions import POSITION
from nextpick.data.read_spec import ReadSpec, meaning_in
from nextpick.data.visitors import VISITOR, VISITOR_PREFIX
from nextpick.errors import InputError
from nextpick.io.cells.ids import in_case
from nextpick.io.cells.numbers import Decimals
from nextpick.io.cells.times import TIME, has_day_month_dates
from nextpick.io.files.parts import Part
from nextpick.io.logs import meanings
from nextpick.io.logs.applying import RATING, Application, name_counts, order_keys
from nextpick.io.logs.columns import ColumnSelector
from nextpick.io.logs.date_outliers import date_questions
from nextpick.io.logs.nesting import has_shared_ids, with_continued_orders, with_visitors_as_users
from nextpick.io.logs.placeholder_users import settled_guests
from nextpick.io.logs.readings import Purpose, Reading
from nextpick.io.logs.roles import ENOUGH_ROWS, doubted_ids
from nextpick.io.logs.status_columns import mark_column
from nextpick.io.tables import naming_the_file, stack, with_attributes
from nextpick.options.reading import NONE, ReadOptions
from nextpick.questions import Answer, OpenQuestions, Question
from nextpick.runtime.long_tables import concatenated, spread_sample, without_columns

NEEDED = "A log needs a row for each event, with a user, an item and a time (or an order number)."
_MOST_MISSING = {"user": 0.5, "item": 0.1, "time": 0.1, "event": 0.1}  # shares of the rows; many guests are usual


def read_events(parts: list[Part], given: ReadOptions, purpose: Purpose) -> Reading:
    """A log with only the columns that have a role or are features, and only the rows that count.

    Args:
        parts: Its files or frames.
        given: What the user says of them. It outranks the spec of a fitted model.
        purpose: Why it is read. A log that is not for a fit may be empty.
    """
    spec = purpose.fitted.schema.spec.overridden(given) if purpose.fitted else ReadSpec.said(given)
    filled = [part for part in parts if part.table.height]
    if not filled:
        if purpose.use == "fit":
            raise InputError(f"{parts[0].where} has no rows. {NEEDED}")
        step = {"order": pl.Int64()} if spec.order_col else {"time": TIME}
        no_rows = pl.DataFrame(schema={"user": pl.String, "item": pl.String, **step})
        return Reading(parts[0].where, no_rows, spec, Account())
    selection = ColumnSelector(spec, given, purpose, Account())
    selected = selection.selected(filled)
    application = Application(selection.spec, purpose, selection.account)
    return _Inference(filled, selected, selection, application, spec).reading()


@dataclass
class _Inference:
    """Before each step of the application, settles what that step needs.

    Attributes:
        given_parts: The files as they were read.
        parts: The same under the canonical names.
        selection: Their columns, and the questions so far.
        application: Its spec grows.
        said: The spec as the user and any fitted model gave it. None of that is questioned.
    """

    given_parts: list[Part]
    parts: list[Part]
    selection: ColumnSelector
    application: Application
    said: ReadSpec

    def reading(self) -> Reading:
        application = self.application
        purpose = application.purpose
        with self._naming_the_file():
            rows = with_continued_orders(stack([part.table for part in self.parts]))
            rows = rows.with_columns(
                in_case(rows[name], self.said.user_case) for name in ("user", VISITOR) if name in rows
            )
            rows, sign_ins = self._with_visitors(rows)
            self._settle_users(rows)
            rows = application.identified(rows)
            self._settle_events(rows)
            day_month_open = "time" in rows.columns and has_day_month_dates(rows["time"])
            rows = self._typed(rows)
            self._settle_statuses(rows)
            self._settle_ratings(rows)
            rows = self._without_marks(application.sorted_out(rows))
            if not purpose.wide:
                rows = with_attributes(rows, ROLES, Decimals(tuple(self.given_parts), self.said.decimal))
        if purpose.use in ("fit", "update") and "time" in rows.columns and len(rows) and not self.said.all_dates:
            self.selection.questions += date_questions(rows, purpose.fitted, purpose.period, self._where("time"))
        return Reading(
            where=self.parts[0].where,
            events=rows,
            spec=self._stored_spec(),
            account=application.account,
            questions=self.selection.questions,
            returns=concatenated(application.returns) if application.returns else None,
            shown=concatenated(application.shown) if application.shown else None,
            asked=application.asked,
            sign_ins=sign_ins,
            day_month_open=day_month_open,
        )

    def _naming_the_file(self) -> Any:
        return naming_the_file(self.parts, self.selection.originals)

    def _where(self, canonical: str) -> str:
        return f"{self.parts[0].where}, column {self.selection.originals.get(canonical, canonical)!r}"

    def _ask(self, text: str, *answers: Answer) -> None:
        self.selection.questions.append(Question(text, answers))

    def _change(self, **changes: Any) -> None:
        self.application.spec = self.application.spec.changed(**changes)

    def _with_visitors(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """Visitor 17 is not customer 17. Once two such ids meet, all visitors' get a prefix."""
        fitted = self.application.purpose.fitted
        earlier = fitted.sign_ins if fitted else None
        if VISITOR not in rows.columns:
            return rows, earlier
        if not self.said.visitors_apart and has_shared_ids(rows, fitted):
            self._change(visitors_apart=True)
            earlier = None if earlier is None else earlier.with_columns(VISITOR_PREFIX + earlier[VISITOR])
        prefix = VISITOR_PREFIX if self.application.spec.visitors_apart else ""
        return with_visitors_as_users(rows, earlier, prefix)

    def _settle_users(self, rows: pl.DataFrame) -> None:
        purpose = self.application.purpose
        if purpose.use == "history":
            return
        self.application.spec, questions = settled_guests(
            rows["user"], self.application.spec, purpose, self._where("user")
        )
        self.selection.questions += questions
        if purpose.use == "fit":
            self.selection.questions += doubted_ids(rows, self.selection.roles, self.said, self.parts[0].where)
        if purpose.use != "truth":
            self._ask_about_empty_cells(rows)

    def _ask_about_empty_cells(self, rows: pl.DataFrame) -> None:
        """Only purchases count here, since a view of a page has no item, and often no user."""
        rows = spread_sample(rows)
        if "event" in rows.columns and (rows["item"].has_nulls() or rows["user"].has_nulls()):
            others = [name for name in name_counts(rows["event"]) if self.application.spec.event_meaning(name) != "buy"]
            rows = rows.filter(~pl.col("event").cast(pl.String).is_in(others).fill_null(False))
        for role, most in _MOST_MISSING.items():
            check = f"missing-{role}s"
            is_expected = role == "user" and self.application.purpose.keeps_receipts
            if role not in rows.columns or len(rows) < ENOUGH_ROWS or is_expected or self.said.accepts(check):
                continue
            if (share := rows[role].null_count() / len(rows)) > most:
                fuller = [{f"{role}_col": name} for name in self.selection.stand_ins(role)]
                if role == "user":
                    fuller += [{"visitor_col": answer["user_col"]} for answer in fuller]
                text = (
                    f"{self._where(role)} is empty in {share:.0%} of the rows, which would be left out. "
                    f"Is that right, or is another column the {role} (--{role}-col)?"
                )
                self._ask(text, *fuller, {"accept": [*self.said.accept, check]})

    def _settle_events(self, rows: pl.DataFrame) -> None:
        if "event" not in rows.columns:
            return
        spec = self.application.spec
        counts = meanings.values_of(rows["event"], self._where("event"), "--event-col")
        events, unknown = meanings.settled_events(counts, spec, self.application.purpose)
        self._change(events=spec.events | events)
        if unknown:
            text = f"{self._where('event')} has {meanings.shown(counts)}. {_what_is_meant(unknown)}"
            self._ask(
                f"{text} One of buy, view, cart, interest, impression, dislike, void, return, ignore.",
                {"events": self.selection.given.events | events},
                {"event_col": NONE},
            )

    def _typed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Dates or numbers that can be read in two ways are a question, and go on in the first."""
        spec = self.application.spec
        decimals = Decimals(tuple(self.given_parts), spec.decimal or spec.amount_decimal)
        try:
            with self._naming_the_file():
                typed = self.application.typed(rows, decimals)
        except OpenQuestions as open_questions:
            self.selection.questions += open_questions.questions
            self._change(**open_questions.likeliest)
            return self._typed(rows)
        if self.application.purpose.fitted is None:
            amounts = [rows[name] for name in ("price", "quantity") if name in rows.columns]
            self._change(amount_decimal=Decimals.mark_of(amounts))
        return typed

    def _settle_statuses(self, rows: pl.DataFrame) -> None:
        """One question covers the unknown statuses, and the known ones that would void too much."""
        application = self.application
        columns = [
            name for name, kind in application.spec.marks.items() if kind == "status" and mark_column(name) in rows
        ]
        statuses: dict[str, Any] = {}
        texts = []
        asked_about = []
        for name in columns:
            where = self._where(mark_column(name))
            counts = meanings.values_of(rows[mark_column(name)], where, "--status-col")
            settled, unknown = meanings.settled_statuses(counts, self.selection.spec, application.purpose)
            statuses |= settled
            if unknown:
                asked_about.append(name)
                texts.append(f"{where} has {meanings.shown(counts)}. {_what_is_meant(unknown)}")
        self._change(statuses=application.spec.statuses | statuses)
        patchy = [mark_column(name) for name in columns if rows[mark_column(name)].has_nulls()]
        if patchy and application.spec.statuses_of_orders is None:
            orders = spread_sample(rows).group_by(order_keys(rows))
            stated = orders.agg(stated=pl.col(patchy[0]).count() > 0)["stated"]
            self._change(statuses_of_orders=2 * stated.sum() > len(stated))

        new_rules = [
            rule for rule in application.rules(rows) if rule.column and not self._was_said(rule.column, rule.status)
        ]
        marks = application.spec.marks
        gained = []
        if application.purpose.use == "update":
            new_marks = marks.keys() - self.said.marks.keys()
            gained = [name for name in new_marks if marks[name] in ("flag", "paid", "date")]
        doubted = meanings.doubted_rules(application.with_orders_marks(rows), new_rules, gained)
        standing = {}
        for rule in new_rules:
            if rule.description not in doubted:
                continue
            column = mark_column(str(rule.column))
            where = self._where(column)
            if rule.status is None:
                text = f"{where} would mark {doubted[rule.description]} as taken back. Does it mean that?"
                self._ask(text, {"ignore_col": [rule.column]}, {"status_col": list(marks)})
            else:
                standing[rule.status] = "buy"
                asked_about.append(str(rule.column))
                text = f"{where} has {meanings.shown(name_counts(rows[column]))}."
                texts.append(f"{text} {rule.status!r} would void {doubted[rule.description]}. Does it mean that?")
        if texts:
            statuses = self.selection.given.statuses | statuses
            answers: list[Answer] = [{"statuses": statuses}, {"ignore_col": list(dict.fromkeys(asked_about))}]
            if standing:
                answers.insert(0, {"statuses": statuses | standing})
            self._ask(f"{' '.join(texts)} A status means buy, void, return, failed or ignore.", *answers)

    def _was_said(self, column: str, status: str | None) -> bool:
        if status is not None:
            return meaning_in(self.selection.spec.statuses, status) is not None
        return column.lower() in map(str.lower, self.said.status_col)

    def _settle_ratings(self, rows: pl.DataFrame) -> None:
        if RATING not in rows.columns or self.said.liked_from is not None or not rows[RATING].count():
            return
        if rows[RATING].min() == rows[RATING].max() and self.application.purpose.use != "update":
            self._change(liked_from=rows[RATING].min())  # a log of likes alone
        else:
            self.selection.questions.append(meanings.ask_about_rating(rows[RATING], self._where(RATING)))

    def _without_marks(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The account first gets the events and statuses that stay."""
        spec = self.application.spec
        named = {mark_column(name): spec.status_meaning for name, kind in spec.marks.items() if kind == "status"}
        for column, meaning_of in ({"event": spec.event_meaning} | named).items():
            if column in rows.columns and (counts := name_counts(rows[column])):
                described = {f"{name!r} ({meaning_of(name)})": count for name, count in counts.items()}
                self.application.account.values[self.selection.originals[column]] = described
        return without_columns(rows, RATING, POSITION, *map(mark_column, spec.marks))

    def _stored_spec(self) -> ReadSpec:
        """With the columns that were found."""
        spec = self.application.spec
        account = self.application.account
        formats = {"dates": spec.time_format, "decimal mark": spec.decimal or spec.amount_decimal}
        account.formats = ", ".join(f"{name} {spelling!r}" for name, spelling in formats.items() if spelling)
        return spec.changed(
            **{f"{role}_col": name for role, name in self.selection.roles.items()},
            status_col=tuple(spec.marks) or spec.status_col,
        )


def _what_is_meant(values: list[str]) -> str:
    return f"What {'does' if len(values) == 1 else 'do'} {', '.join(map(repr, values))} mean?"

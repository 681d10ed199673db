"""A log's files to one table of the columns that are used, under their canonical names."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain

import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import ROLES, find_all_named, find_named, listing, missing_column, usual_names
from nextpick.data.impressions import POSITION
from nextpick.data.read_spec import ReadSpec
from nextpick.data.visitors import VISITOR
from nextpick.errors import InputError
from nextpick.io.cells.ids import checked_ids
from nextpick.io.cells.values import is_text
from nextpick.io.files.parts import Part
from nextpick.io.layouts import Layout, layout_for
from nextpick.io.logs.applying import CLOCK, RATING
from nextpick.io.logs.meanings import examine_unused
from nextpick.io.logs.nesting import flattened
from nextpick.io.logs.readings import Purpose
from nextpick.io.logs.reshaping_queries import check_shape_of_log
from nextpick.io.logs.roles import ALL_ROLES, TIME_OF_DAY, find_item_name, find_roles
from nextpick.io.logs.status_columns import find_marks, mark_column
from nextpick.io.tables import canonical_names, naming_the_file, without_totals
from nextpick.options.reading import NONE, ReadOptions
from nextpick.questions import Question
from nextpick.runtime.long_tables import computed, spread_sample

_CANONICAL = {"rating": RATING, "visitor": VISITOR, "position": POSITION, TIME_OF_DAY: CLOCK}


@dataclass
class ColumnSelector:
    """Finds the columns of each part of a log in turn, and adds what it finds to the spec.

    Attributes:
        spec: What is known so far.
        given: What the user says of these files. Those columns must be there, unlike a fitted model's.
        purpose: Why the log is read.
        account: Gets the columns that are used, and the others.
        roles: The log's own name for each role that is played.
        originals: The log's own name for each canonical one.
        questions: About the columns.
    """

    spec: ReadSpec
    given: ReadOptions
    purpose: Purpose
    account: Account
    roles: dict[str, str] = field(default_factory=dict)
    originals: dict[str, str] = field(default_factory=dict)
    questions: list[Question] = field(default_factory=list)

    def selected(self, given_parts: list[Part]) -> list[Part]:
        """The `given_parts`, each with only the columns in use."""
        layouts = [layout_for(part.table.columns) for part in given_parts]
        parts = [
            replace(part, table=flattened(part.table, layout, self.spec.item_col))
            for part, layout in zip(given_parts, layouts, strict=True)
        ]
        self._check_named(parts)
        parts = [replace(part, table=self._without_ignored(part.table)) for part in parts]
        self.account.rows = sum(len(part.table) for part in parts)
        every_roles = list(map(self._roles_of, parts, layouts))
        if not self.purpose.wide:
            check_shape_of_log(parts, every_roles)
        selected = list(map(self._in_use, parts, layouts, every_roles))
        for part, roles in zip(parts, every_roles, strict=True):
            for role in ("time", "order", "event"):
                if (role in roles) != (role in self.roles):
                    raise InputError(f"{part.where} has no column for the {role}, unlike another of the log's files.")
        used = {name.lower() for name in self.account.columns}
        unused = {name.lower(): name for part in parts for name in part.table.columns if name.lower() not in used}
        self.account.unused_columns = list(unused.values())
        filled = {column.name for part in parts for column in part.table if column.count()}
        looked_at = [name for name in unused.values() if name in filled]
        self.spec = self.spec.changed(unused=tuple(dict.fromkeys([*self.spec.unused, *looked_at])))
        return selected

    def stand_ins(self, role: str) -> list[str]:
        """The unused columns with a name that suits a `role`. An item's name may stand in for its id."""
        names = list(chain(*usual_names(self.account.unused_columns, role)))
        if role == "item":
            names += usual_names([*self.account.columns, *self.account.unused_columns], "name")[1]
        return [name for name in names if name != self.roles.get(role)]

    def _check_named(self, parts: list[Part]) -> None:
        given = self.given
        if given.time_col not in (None, NONE) and given.order_col not in (None, NONE):
            raise InputError("Give --time-col or --order-col, not both.")
        if self.purpose.use == "history":
            return
        roles = list(ALL_ROLES)
        if self.purpose.names_items:
            roles.append("name")
        if self.purpose.use == "truth":  # these may be the names in the lists
            roles = [role for role in roles if role not in ("user", "item", "event")]
        named = [(getattr(given, f"{role}_col"), f"--{role}-col") for role in roles]
        named += [(name, "--status-col") for name in given.status_col]
        if self.purpose.use == "fit":
            named += [(name, "--features") for name in given.features]
        for name, flag in named:
            if name not in (None, NONE) and not any(find_named(part.table.columns, name) for part in parts):
                raise InputError(f"{parts[0].where} has no column {name!r} ({flag}). {listing(parts[0].table.columns)}")

    def _without_ignored(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.drop(find_all_named(table.columns, self.spec.ignore_col))

    def _roles_of(self, part: Part, layout: Layout) -> dict[str, str]:
        roles, questions = find_roles(part, layout, self.spec, self.purpose)
        self._ask(questions)
        return roles

    def _ask(self, questions: list[Question]) -> None:
        """Once, however many files raise them."""
        asked = list(map(_subject, self.questions))
        self.questions += [question for question in questions if _subject(question) not in asked]

    def _in_use(self, part: Part, layout: Layout, roles: dict[str, str]) -> Part:
        table = part.table
        self._check_needed(part, roles)
        self._adopt(layout)
        marks = {} if self.purpose.wide else find_marks(table, layout, self.spec, self.given)
        marks = {name: kind for name, kind in marks.items() if name not in roles.values() or kind == "net_quantity"}
        known = {name.lower() for name in self.spec.marks}
        new_marks = {name: kind for name, kind in marks.items() if name.lower() not in known}
        self.spec = self.spec.changed(marks=self.spec.marks | new_marks)
        features = self._features(table, roles, layout)
        if not layout.header and not self.purpose.wide:
            self._examine(part, roles, {*roles.values(), *marks, *features})
        self.roles = roles | self.roles

        canonical = canonical_names(table.columns, {}, reserved=ROLES)
        columns = {_CANONICAL.get(role, role): name for role, name in roles.items() if role != "name"}
        columns |= {mark_column(name): name for name in marks}
        columns |= {canonical[name]: name for name in features}
        self.originals = columns | self.originals
        self._note_uses(roles, features, marks)
        in_use = pl.DataFrame([table[name].alias(to) for to, name in columns.items()])
        return self._with_ids(replace(part, table=in_use))

    def _note_uses(self, roles: dict[str, str], features: list[str], marks: Iterable[str]) -> None:
        """The account gets one use for each column. A main role outranks any other."""
        uses = {name: role.replace("_", " ") for role, name in roles.items()}
        uses |= dict.fromkeys(features, "feature")
        uses |= dict.fromkeys(marks, "status")
        for name, use in uses.items():
            if name.lower() not in map(str.lower, self.account.columns):
                main_roles = (role for role in ("name", *ROLES) if roles.get(role) == name)
                self.account.columns[name] = next(main_roles, use)

    def _check_needed(self, part: Part, roles: dict[str, str]) -> None:
        needed = ["basket" if self.purpose.keeps_receipts and "basket" in roles else "user"]
        if not self.purpose.wide:
            needed.append("item")
        if self.purpose.use != "truth" and "order" not in roles:
            needed.append("time")
        for role in needed:
            if role not in roles:
                hint = "" if part.typed or roles else " If that is a row of data, name the columns with --header."
                raise InputError(f"{missing_column(part.table.columns, role, part.where)}{hint}")

    def _adopt(self, layout: Layout) -> None:
        """What a known export says counts unless the user says otherwise."""
        spec = self.spec
        self.spec = spec.changed(
            events=layout.events | spec.events,
            statuses=layout.statuses | spec.statuses,
            guests=spec.guests or layout.guests,
            time_format=spec.time_format or layout.time_format,
        )

    def _features(self, table: pl.DataFrame, roles: dict[str, str], layout: Layout) -> list[str]:
        """The columns that are stored without a role. That of the items' names is added to the `roles`."""
        free = [name for name in table.columns if name not in roles.values() or name == roles.get("rating")]
        if self.purpose.wide:
            return free
        if self.purpose.fitted is not None:
            canonical = canonical_names(table.columns, {}, reserved=ROLES)
            return [name for name in free if {canonical[name], name.lower()} & {*self.purpose.fitted.further_columns}]
        features = find_all_named(free, self.spec.features)
        if self.purpose.names_items and self.spec.name_col != NONE:
            named = find_named(free, self.spec.name_col or self.roles.get("name"))
            if name := named or find_item_name(spread_sample(table), roles, layout):
                roles["name"] = name
                features.append(name)
        return features

    def _examine(self, part: Part, roles: dict[str, str], used: set[str]) -> None:
        """A column with no role may hold the events, or say which orders were cancelled."""
        for column in part.table:
            if column.name in used:
                continue
            may_be_event = "event" not in roles and self.spec.event_col != NONE and column.name not in self.spec.unused
            open_roles = {"event"} if may_be_event else set()
            if not self.given.status_col and self.spec.status_col != (NONE,):
                open_roles.add("status")
            result = examine_unused(column, part.where, self.spec, self.purpose, open_roles)
            if isinstance(result, Question):
                if not self._repeats_a_status(part.table, column):
                    self._ask([result])
            elif result:
                roles[result] = column.name

    def _repeats_a_status(self, table: pl.DataFrame, column: pl.Series) -> bool:
        """As Magento's `state` does."""
        statuses = [find_named(table.columns, name) for name, kind in self.spec.marks.items() if kind == "status"]
        return is_text(column) and any(
            spread_sample(table.select(name, column.name)).unique()[name].is_unique().all()
            for name in statuses
            if name not in (None, column.name)
        )

    def _with_ids(self, part: Part) -> Part:
        table = part.table
        if "user" not in table.columns:  # a till's receipts
            table = table.with_columns(
                computed(table, lambda rows: pl.Series("user", dtype=pl.String).clear(len(rows)))
            )
        with naming_the_file([part], self.originals):
            ids = [
                checked_ids(table[name], part.typed, may_be_rounded=name in ("basket", VISITOR))
                for name in ("user", "item", "basket", VISITOR)
                if name in table.columns
            ]
        return without_totals(replace(part, table=table.with_columns(ids)), ("user", "item", "time"), self.account)


def _subject(question: Question) -> set[str]:
    return {str(value) for answer in question.answers for name, value in answer.items() if name.endswith("_col")}

"""Tables and columns as the plain arrays of a signal's state."""

import numpy as np

from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import Scored
from nextpick.signals.base import FeatureGroup, State
from nextpick.signals.common.large_tables import Compact, Table


def store_table(name: str, table: Table) -> State:
    """The `table`'s three arrays, under keys that start with `name`."""
    return {f"{name}.{field}": array for field, array in zip(table._fields, table, strict=True)}


def stored_table(state: State, name: str) -> Scored:
    """What `store_table` put in the `state` under `name`."""
    return Scored(state[f"{name}.offsets"], state[f"{name}.items"], state[f"{name}.scores"])


def stored_in_either_form(state: State, name: str) -> Table:
    """Like `stored_table`, for a table in the `state` under `name` that may be compact."""
    if f"{name}.entries" not in state:
        return stored_table(state, name)
    return Compact(*(state[f"{name}.{field}"] for field in Compact._fields))


def store_columns(columns: dict[str, Array]) -> State:
    """Named `columns` by item code, laid out so that one gather reads them all."""
    return {"names": np.array(list(columns)), "table": np.stack(list(columns.values()), axis=1, dtype=np.float32)}


def stored_column(state: State, name: str) -> Array:
    """The column of this `name` among those that `store_columns` put in the `state`."""
    return np.ascontiguousarray(state["table"][:, state["names"].tolist().index(name)])


def item_features(state: State) -> FeatureGroup:
    """The columns that `store_columns` put in the `state`, as features of each candidate's item."""

    def compute(queries: Queries, candidates: Candidates) -> Array:
        return candidates.by_item(state["table"]).T

    return FeatureGroup(tuple(state["names"].tolist()), compute)


def ratio(numerator: Array, denominator: Array | float) -> Array:
    """The `numerator` over the `denominator` as float32, with NaN where the latter is 0."""
    return (numerator / np.where(denominator, denominator, np.nan)).astype(np.float32, copy=False)

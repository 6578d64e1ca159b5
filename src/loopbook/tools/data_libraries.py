"""Unpacks the values of data libraries into Python containers, whose items may need further conversion.

No library is imported: one whose value is at hand is already in `sys.modules`.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

NOT_LOADED = "<not loaded>"


def unpack_library_value(value: object) -> object:
    """Return the content of a table, array, scalar or row, or `value` itself if it is none of these."""
    for module_name, unpack in UNPACKERS.items():
        if (module := sys.modules.get(module_name)) and (content := unpack(module, value)) is not value:
            return content
    return _unpack_row(value)


def _build_table(columns: Sequence[object], rows: Iterable[Sequence[object]]) -> object:
    """One object for each row, unless that would lose a column."""
    row_list = [list(row) for row in rows]
    if row_list and len(set(columns)) == len(columns):
        return [dict(zip(columns, row, strict=True)) for row in row_list]
    return {"columns": list(columns), "rows": row_list}


def _unpack_row(row: Any) -> object:
    if isinstance(row, Sequence) and hasattr(type(row), "_fields"):  # a named tuple or a SQLAlchemy row
        names = list(row._fields)  # type: ignore[attr-defined]
        values = list(row)
    elif hasattr(type(row), "keys") and hasattr(type(row), "__getitem__"):  # sqlite3, asyncpg and any Mapping
        names = list(row.keys())
        if hasattr(type(row), "values"):
            values = list(row.values())
        else:
            values = list(row) if isinstance(row, Sequence) else [row[name] for name in names]
    else:
        return row
    pairs = list(zip(names, values, strict=True))
    return dict(pairs) if len(set(names)) == len(names) else pairs


def _unpack_pandas(pandas: Any, value: Any) -> object:
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, pandas.Timestamp | pandas.Timedelta):
        return value.isoformat()
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return [None if isinstance(item, float) and item != item else item for item in value]  # NaN means missing
    if not isinstance(value, pandas.DataFrame | pandas.Series):
        return value
    index = value.index
    has_labels = index.names != [None] or not index.equals(pandas.RangeIndex(len(index)))
    if isinstance(value, pandas.Series):
        if not has_labels:
            return value.array
        value = value.to_frame("value" if value.name is None else value.name)
    names = list(value.columns)
    columns = [column.array for _, column in value.items()]
    if has_labels:
        names[:0] = ["index" if name is None else name for name in index.names]
        columns[:0] = [index.get_level_values(level) for level in range(index.nlevels)]
    cells: list[Any] = [_unpack_pandas(pandas, column) for column in columns]
    return _build_table(names, zip(*cells, strict=True))


def _unpack_polars(polars: Any, value: Any) -> object:
    if isinstance(value, polars.LazyFrame):
        return value.collect()
    if isinstance(value, polars.DataFrame):
        columns: list[Any] = [_unpack_polars(polars, column) for column in value.get_columns()]
        return _build_table(value.columns, zip(*columns, strict=True))
    if not isinstance(value, polars.Series):
        return value
    if getattr(value.dtype, "time_unit", None) == "ns":  # Python's datetime has only microseconds
        return value.dt.to_string("iso:strict" if value.dtype == polars.Datetime else "iso").to_list()
    return value.to_list()


def _unpack_pyarrow(pyarrow: Any, value: Any) -> object:
    if isinstance(value, pyarrow.Table | pyarrow.RecordBatch):
        return _build_table(value.column_names, zip(*(column.to_pylist() for column in value.columns), strict=True))
    if isinstance(value, pyarrow.Array | pyarrow.ChunkedArray):
        return value.to_pylist()
    return value.as_py() if isinstance(value, pyarrow.Scalar) else value


def _unpack_numpy(numpy: Any, value: Any) -> object:
    if not isinstance(value, numpy.ndarray | numpy.generic):
        return value
    if value.dtype.kind not in "MmV":
        return str(value) if isinstance(value, numpy.longdouble | numpy.clongdouble) else value.tolist()
    if value.ndim:  # `tolist` turns nanosecond times into integers, and drops the names of fields
        return list(value)
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if value.dtype.kind == "V":
        return value.tobytes()
    return None if numpy.isnat(value) else str(value)


def _unpack_peewee(peewee: Any, value: Any) -> object:
    return list(value) if isinstance(value, peewee.SelectBase) else value  # its `str` is the SQL, not the rows


UNPACKERS = {
    "pandas": _unpack_pandas,
    "polars": _unpack_polars,
    "pyarrow": _unpack_pyarrow,
    "numpy": _unpack_numpy,
    "peewee": _unpack_peewee,
}


def read_orm_object(value: Any) -> tuple[dict[str, object], dict[str, object]] | None:
    """Return the columns and the loaded relationships of an ORM object, or None for any other value."""
    attributes = getattr(value, "__dict__", {})
    if state := attributes.get("_sa_instance_state"):
        return _read_sqlalchemy_object(value, state)
    options: Any = getattr(type(value), "_meta", None)
    if hasattr(options, "concrete_fields") and "_state" in attributes:  # Django; a deferred field is absent
        names = [field.attname for field in options.concrete_fields]
        return {name: attributes[name] for name in names if name in attributes}, dict(value._state.fields_cache)
    if hasattr(options, "sorted_fields") and "__data__" in attributes:  # peewee
        return dict(attributes["__data__"]), dict(attributes["__rel__"])
    return None


def _read_sqlalchemy_object(value: object, state: Any) -> tuple[dict[str, object], dict[str, object]]:
    mapper = state.mapper
    key_names = [mapper.get_property_by_column(column).key for column in mapper.primary_key]
    identity = dict(zip(key_names, state.identity or (), strict=False))
    columns = {}
    for attribute in mapper.column_attrs:
        if attribute.deferred and attribute.key not in state.dict:
            continue
        try:
            columns[attribute.key] = getattr(value, attribute.key)
        except Exception:  # a commit expired the attribute, and the session is closed or async
            columns[attribute.key] = identity.get(attribute.key, NOT_LOADED)
    return columns, {item.key: state.dict[item.key] for item in mapper.relationships if item.key in state.dict}

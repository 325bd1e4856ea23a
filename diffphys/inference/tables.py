"""Results as tables of pandas, which notebooks render. pandas loads when the first is made."""

import abc
import html
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 30


class AbstractTable(eqx.Module):
    """A result that has a DataFrame. A notebook shows that below the lines of `_notes`."""

    @abc.abstractmethod
    def to_frame(self) -> "pd.DataFrame":
        """The result as a table."""

    def _notes(self) -> list[str]:
        return []

    def _shown(self) -> "pd.DataFrame":
        return self.to_frame()

    def _repr_html_(self) -> str:
        notes = "<br>".join(map(html.escape, self._notes()))
        shown = self._shown().to_html(max_rows=MOST_ROWS, max_cols=MOST_ROWS, float_format="{:.7g}".format)
        return f"<div><p>{notes}</p>{shown}</div>"


def frame(columns: Mapping[Any, Any], rows: Iterable[Any], title: str) -> "pd.DataFrame":
    """A DataFrame whose index has these labels and this title."""
    import pandas as pd

    return pd.DataFrame(dict(columns), index=pd.Index(list(rows), name=title))


def matrix_frame(matrix: Any, rows: Iterable[str], columns: Iterable[str], title: str) -> "pd.DataFrame":
    """`frame` for a matrix."""
    return frame(dict(zip(columns, matrix.T, strict=True)), rows, title)

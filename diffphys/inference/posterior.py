"""Draws from a posterior, with the evidence that they can be trusted."""

import importlib.util
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from ..core import InputError, require_between, require_choice, trees
from ..core.quantities import quantity, user_field
from ..core.text import table
from ..core.trees import Matrix, Vector
from .fit_result import FitResult
from .results import AbstractEstimate
from .tables import MOST_ROWS, frame

if TYPE_CHECKING:
    import pandas as pd
    import xarray
    from matplotlib.axes import Axes

MOST_PLOTTED = 12
UNPLOTTED = 1e-3  # of the draws, at each end: a long tail would leave the bulk a few bins


class Posterior(AbstractEstimate):
    """The result of `sample`. It prints as a summary, and `posterior[name]` is all draws of a parameter.

    Attributes:
        params, errors: The mean and the standard deviation, shaped like `start`.
        names: The free parameters, in the order of the last axis of `samples`, and of `r_hat` and `ess`.
        samples: The draws, of shape (chains, draws, parameters).
        log_density: The logarithm of likelihood times prior, up to a constant, of shape (chains, draws).
        divergent: Marks the draws whose trajectory diverged, or ran into an invalid region.
        r_hat: The rank-normalised, split R-hat of Vehtari et al. (2021).
        ess, ess_tail: The effective sample sizes for the bulk, and for the 5 % and 95 % quantiles.
        fit: The best fit, from which the chains started.
    """

    errors: Any = user_field()
    samples: Float[np.ndarray, "chains draws n"] = quantity(axes="chain draw parameter")
    log_density: Float[np.ndarray, "chains draws"] = quantity(axes="chain draw")
    divergent: Bool[np.ndarray, "chains draws"] = quantity(axes="chain draw")
    r_hat: Vector = quantity(axes="parameter")
    ess: Vector = quantity(axes="parameter")
    ess_tail: Vector = quantity(axes="parameter")
    fit: FitResult = user_field()
    _note: str = eqx.field(static=True, default="")

    @property
    def chi2(self) -> float:
        """χ² of the best fit."""
        return self.fit.chi2

    @property
    def dof(self) -> int:
        """The number of real data less the number of free parameters."""
        return self.fit.dof

    @property
    def p_value(self) -> float:
        """That of the best fit: see `FitResult.p_value`."""
        return self.fit.p_value

    @property
    def draws(self) -> Matrix:
        """The samples of all chains, one to a row."""
        return self.samples.reshape(-1, len(self.names))

    @property
    def covariance(self) -> Matrix:
        """The covariance of the draws, in the order of `names`."""
        return np.atleast_2d(np.cov(self.draws.T))

    @property
    def correlation(self) -> Matrix:
        """Their correlation coefficients."""
        return np.atleast_2d(np.corrcoef(self.draws.T))

    def __getitem__(self, name: str) -> Float[np.ndarray, "draws ..."]:
        """A name that stands for several parameters, such as an array, gives a column for each."""
        columns = trees.select("The posterior", name, self.names)
        return self.draws[:, columns[0] if name in self.names else columns]

    __iter__ = None

    def interval(self, name: str, probability: float = 0.6827) -> Float[np.ndarray, "2 ..."]:
        """The ends of the central interval that holds this probability.

        Args:
            name: A parameter, or an array or a subtree of them.
            probability: Between 0 and 1. The default is that of one standard deviation.

        Returns:
            The lower and the upper end, with a second axis if `name` stands for several parameters.
        """
        tail = (1 - require_between("probability", probability, 0, 1)) / 2
        return np.quantile(self[name], [tail, 1 - tail], axis=0)

    def to_frame(self, table: str = "draws") -> "pd.DataFrame":
        """A DataFrame of the "draws", by chain and draw, or their "summary" with a row for each parameter."""
        import pandas as pd

        require_choice("table", table, ("draws", "summary"))
        if table == "summary":
            return frame(self._summary(), self.names, "parameter")
        index = pd.MultiIndex.from_product(list(map(range, self.samples.shape[:2])), names=["chain", "draw"])
        return pd.DataFrame(self.draws, index, list(self.names))

    def to_arviz(self) -> "xarray.DataTree":
        """The draws as ArviZ takes them, for its plots and diagnostics. Needs `diffphys[arviz]`.

        The group "posterior" has a variable for each of `names`, but one for all of a free array.
        "sample_stats" has `lp` and `diverging`, and "observed_data" the data of the fit.
        """
        if not importlib.util.find_spec("arviz_base"):
            raise ImportError('to_arviz needs ArviZ 1.0 or later: pip install "diffphys[arviz]".')
        from arviz_base import from_dict  # pyright: ignore[reportMissingImports]

        groups = {
            "posterior": self._arrays(),
            "sample_stats": {"lp": self.log_density, "diverging": self.divergent},
        }
        if self.fit.prediction.size:
            groups["observed_data"] = {"data": self.fit.to_frame("data")["data"].to_numpy()}
        return from_dict(groups)

    def plot(self, ax: "Axes | None" = None, *, names: Sequence[str] | None = None) -> "Axes":
        """A corner plot, with the best fit marked and contours that hold 68 % and 95 %.

        Args:
            ax: Axes for one or two parameters. By default the plot takes a figure of its own.
            names: The parameters to show, at most 12. All by default.

        Returns:
            `ax`, or the first axes of the figure.
        """
        import corner

        wanted = [names] if isinstance(names, str) else self.names if names is None else names
        columns = [i for name in wanted for i in trees.select("names", name, self.names)]
        if not 0 < len(columns) <= (most := MOST_PLOTTED if ax is None else 2):
            raise InputError(f"Choose between 1 and {most} of the parameters with names=[...].")
        draws, labels = self.draws[:, columns], [self.names[i] for i in columns]
        ends = np.quantile(draws, [UNPLOTTED, 1 - UNPLOTTED], axis=0).T.tolist()
        # Smoothing widens the contours by a part of a bin, so the bins are narrow.
        style: Any = {"range": ends, "bins": 40, "smooth": 1, "levels": (0.6827, 0.9545), "quiet": True}
        if ax is None:
            best = self.fit.values[columns]
            if len(columns) > 1:
                return corner.corner(draws, labels=labels, truths=best, **style).axes[0]
            panel = corner.corner(draws, labels=labels, **style).axes[0]  # its truths fail on just one
            panel.axvline(best[0])
            return panel
        if len(columns) == 1:
            ax.hist(draws, bins=40, range=ends[0], histtype="step", density=True)
        else:
            corner.hist2d(*draws.T, ax=ax, new_fig=False, **style)
        ax.set(xlabel=labels[0], ylabel=labels[1] if len(labels) > 1 else "density")
        return ax

    def __repr__(self) -> str:
        summary, forms = self._summary(), (".7g", ".3g", ".7g", ".7g", ".3f", ".0f")
        numbers = zip(self.names[:MOST_ROWS], *summary.values(), strict=False)
        rows = [["parameter", *summary], *([name, *map(format, row, forms)] for name, *row in numbers)]
        return f"{table([*self._notes()[:2], *rows], len(self.names) - MOST_ROWS)}\n{self._note}".rstrip()

    def _notes(self) -> list[str]:
        chains, draws, _ = self.samples.shape
        headline = f"{chains} chains of {draws} draws, {self.divergent.sum()} divergent."
        headline += "" if self.converged else f" NOT CONVERGED: {self._reason}."
        return [headline, f"Best fit: {self.fit.goodness}", self._note]

    def _summary(self) -> dict[str, Vector]:
        lower, upper = np.quantile(self.draws, [0.15865, 0.84135], axis=0)
        moments = {"mean": self.draws.mean(0), "error": self.draws.std(0)}
        return moments | {"16 %": lower, "84 %": upper, "R-hat": self.r_hat, "ESS": self.ess}

    def _shown(self) -> "pd.DataFrame":
        return self.to_frame("summary")

    def _arrays(self) -> dict[str, np.ndarray]:
        """The draws by name, with those of a whole array joined in its shape."""
        columns: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            columns.setdefault(re.sub(r"\[[\d,]+\]$", "", name), []).append(i)
        arrays = {}
        for stem, entries in columns.items():
            names = [self.names[i] for i in entries]
            shape = tuple(int(index) + 1 for index in re.findall(r"\d+", names[-1].removeprefix(stem)))
            if names == trees.element_names(stem, shape, False):
                arrays[stem] = self.samples[..., entries].reshape(*self.samples.shape[:2], *shape)
            else:
                arrays |= {name: self.samples[..., i] for name, i in zip(names, entries, strict=True)}
        return arrays

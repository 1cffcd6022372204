"""What a fit is asked about alpha: to take it as given, or to choose it by some criterion."""

from dataclasses import dataclass

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.memory import array_bytes
from dridge.selection.scoring import Scoring
from dridge.selection.truncation import Truncation
from dridge.spectral.accuracy import Accuracy, ErrorEstimate
from dridge.spectral.spectrum import Spectrum

#: The criteria that need only the spectrum.
FORMULAS = ("gcv", "weighted gcv", "reml")
#: The length that the automatic grid is planned for, before the spectrum is known.
_USUAL_GRID = 100
#: A member of a stack whose automatic grid is longer is left to a fit of its own.
LONGEST_GRID = 128


@dataclass(frozen=True)
class Search:
    """How alpha is given or chosen."""

    #: With a criterion, the candidates, or None for the automatic grid. Without one, the alpha
    #: of all targets or of each.
    alphas: Vector | None
    criterion: str | None = None  #: one of `FORMULAS`, "loo", "folds" or "validation"
    per_target: bool = False
    #: For PCR, in place of the others: the filter that gives the coefficients.
    truncation: Truncation | None = None
    #: Whether the decomposition goes on to a fit with no negative coefficient.
    positive: bool = False
    scoring: Scoring | None = None  #: of the held-out rows, in place of their squared error
    #: Under cv="auto", `criterion` is only the first that is asked. Another takes over where the
    #: weights or the number of rows make it unsound.
    is_auto: bool = False
    #: For "weighted gcv": the effective rows, (Σw)² / Σw², as a share of all.
    evenness: float = 1.0
    may_leave_out: bool = True  #: whether cv="auto" may turn to leave-one-out
    dispersion: float | None = None  #: for REML: the noise variance, if that is known

    @property
    def is_smooth(self) -> bool:
        """As for a `Scoring`."""
        return self.scoring is None or self.scoring.is_smooth

    @property
    def totals_kind(self) -> str | None:
        """As for a `Scoring`."""
        return None if self.scoring is None else self.scoring.totals_kind

    @property
    def score_name(self) -> str | None:
        return None if self.scoring is None else self.scoring.name

    @property
    def refines(self) -> bool:
        """Whether alpha is found between the points of the grid."""
        return self.alphas is None and self.criterion != "loo" and self.is_smooth

    @property
    def reads_rows(self) -> bool:
        """Whether the criterion needs more of a target than its projections."""
        return self.criterion is not None and self.criterion not in FORMULAS

    @property
    def needs_spectrum(self) -> bool:
        return self.criterion is not None or self.truncation is not None or self.positive

    @property
    def one_alpha(self) -> float | None:
        """The alpha of all targets, if that is given."""
        if self.needs_spectrum or self.alphas is None or (self.alphas != self.alphas[0]).any():
            return None
        return float(self.alphas[0])

    @property
    def grid_length(self) -> int:
        if self.criterion is None:
            return 1
        return _USUAL_GRID if self.alphas is None else len(self.alphas)

    @property
    def longest_grid(self) -> int:
        """That of a member of a stack."""
        return LONGEST_GRID if self.alphas is None else len(self.alphas)

    def curve_bytes(self, t: int, n_splits: int = 0) -> int:
        """The memory of the criterion's curves, and of making them."""
        a = self.grid_length
        return array_bytes(curves=(4, a, t), of_splits=(2, n_splits, a, t), vectors=(4, a))

    def early_error(self, spectrum: Spectrum, accuracy: Accuracy) -> ErrorEstimate:
        """The rounding error that is known before a criterion is spent on the decomposition."""
        if self.alphas is not None:
            return ErrorEstimate(accuracy.worst_at(spectrum, self.alphas.min()))
        if self.truncation is not None and self.truncation.stops_short(spectrum):
            return ErrorEstimate(0.0)
        # The automatic grid would not reach down to a direction that y has and X seems to lack.
        hidden = accuracy.leftover > 0
        if spectrum.removed is not None:
            hidden &= ~spectrum.removed.targets
        return ErrorEstimate(np.inf if accuracy.squared and hidden.any() else 0.0)

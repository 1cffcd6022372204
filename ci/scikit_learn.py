"""Runs the installed scikit-learn's ridge tests with dridge's classes in place of its own.

`python -m ci.scikit_learn` prints the counts. It fails if a case fails for any reason but a
difference that docs/scikit-learn.md lists. Further arguments go to pytest.
"""

import importlib
import re
import sys
from collections import Counter
from pathlib import Path

import pytest
import sklearn

import dridge

ROOT = Path(sklearn.__file__).parent
FILES = ["linear_model/tests/test_ridge.py", "tests/test_kernel_ridge.py"]
SWAPPED = {
    "sklearn.linear_model": "Ridge RidgeCV RidgeClassifier RidgeClassifierCV ridge_regression",
    "sklearn.kernel_ridge": "KernelRidge",
}

#: These test scikit-learn's private functions, and never reach dridge.
INTERNAL = [
    "test_primal_dual_relationship",
    "test_X_CenterStackOp",
    "test_compute_gram",
    "test_compute_covariance",
    "test_check_gcv_mode_choice",
    "test_lbfgs_solver_consistency",
]

#: By the first column of the manual's table: a pattern for the case, and one for its failure.
DIFFERENCES = {
    "Default `cv` and `alphas`": [
        (r"test_ridge_gcv_vs_ridge_loo_cv|test_dense_sparse.*_test_ridge_loo", r"\.alpha_ == "),
        # Without noise the default grid reaches an alpha whose errors are 1e-17.
        (r"test_ridge_cv_multioutput_sample_weight\[.*tall", r"ACTUAL: array\(-[\d.]+e-1\d\)"),
    ],
    "Default `scoring` with folds": [(r"test_ridgecv_sample_weight", r"\.alpha_ == ")],
    "`solver`": [
        (r"test_ridge_regression\[", r"model\.solver_ == solver"),
        (r"test_n_iter", r"assert_array_equal\(reg\.n_iter_"),
        (r"test_ridge_regression_convergence_fail|test_lbfgs_solver_error", "DID NOT WARN"),
    ],
    "float32 input": [(r"test_dtype_match|test_ridge_regression_dtype", r"dtype\('float64'\) ==")],
    "Refusals and warnings": [
        (r"test_ridge_(cv_individual_penalties|positive_error_test)", "DID NOT RAISE"),
        (r"test_ridge_(fit_intercept_sparse_error|regression_check_arguments)", "DID NOT RAISE"),
        (r"test_ridgecv_alphas_zero|test_raises_value_error_if_sample_weights", "DID NOT RAISE"),
        (r"test_regularization_limits_ridge_gcv|test_ridge_fit_intercept_sparse_sag", "NOT WARN"),
    ],
    "Errors": [
        (r"test_ridge_individual_penalties|test_ridgecv_store_cv_results", "Regex pattern did not"),
        (r"test_ridgecv_alphas_validation", "alphas must be"),
    ],
}


class ScoreTotals:
    def __init__(self):
        self.counts, self.unexplained = Counter(), []

    def pytest_runtest_logreport(self, report):
        if report.when != "call" and report.passed:
            return
        case = report.nodeid.partition("::")[2]
        if case.partition("[")[0] in INTERNAL:
            outcome = "scikit-learn's internals"
        elif report.failed:
            outcome = f"failed: {self.difference(case, report.longreprtext)}"
        else:
            outcome = "passed" if report.passed else "skipped by scikit-learn"
        self.counts[outcome] += 1

    def difference(self, case, failure):
        for name, patterns in DIFFERENCES.items():
            if any(re.match(a, case) and re.search(b, failure) for a, b in patterns):
                return name
        self.unexplained.append(f"{case}\n{failure}")
        return "UNEXPLAINED"


def main():
    for module, names in SWAPPED.items():
        for name in names.split():
            setattr(importlib.import_module(module), name, getattr(dridge, name))
    options = ["-q", "--tb=short", "--no-summary", "-p", "no:cacheprovider", "-c", "/dev/null"]
    places = [f"--rootdir={ROOT}", f"--confcutdir={ROOT}", *(str(ROOT / each) for each in FILES)]
    status = pytest.main([*options, *places, *sys.argv[1:]], [tally := ScoreTotals()])
    print(*tally.unexplained, f"scikit-learn {sklearn.__version__}", sep="\n\n")
    for outcome, count in tally.counts.most_common():
        print(f"{count:6,} {outcome}")
    ran = status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    return int(bool(tally.unexplained) or not ran)


if __name__ == "__main__":
    sys.exit(main())

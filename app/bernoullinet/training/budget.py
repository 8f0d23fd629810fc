"""Sizes the ensemble. The budget is independent of the hardware, so that a seed gives one model on every machine."""

from bernoullinet.network.formulas import ROW_OVERHEAD

L1_STRENGTHS = (0.008, 0.03, 0.1, 0.3)  # first-layer L1, before division by sqrt(row_count)
HIGH_COST_L1_STRENGTHS = (0.02, 0.1)
SPARSE_STRENGTH = 0.08  # a selected strength at or above this indicates that few inputs are relevant
MAX_FOLDS = 5
MIN_TEACHERS, MAX_TEACHERS = 2, 8
MIN_REFINED_TEACHERS = 4  # networks with refined bins have more variance
FOLD_ROW_BUDGET = 20_000  # row_count x folds: with more rows, fewer folds give enough validation rows
FOLD_COST_BUDGET = 1.5e9  # multiply-adds of one forward pass over all rows, summed over the folds
TEACHER_COST_BUDGET = 6e9  # the same, summed over the teachers
HIGH_COST, HIGH_COST_ROWS = 5e9, 75_000
MAX_RETRAINED_ROWS = 250_000  # with more rows, fine-tuning one refined network matches an ensemble of two
MIN_ROW_COUNT = 5000  # a floor on row_count, so that a network whose copies would fill memory is always high-cost


def select_strengths(row_count: int, parameter_count: int) -> tuple[float, ...]:
    is_high_cost = row_count > HIGH_COST_ROWS or _estimate_cost(row_count, parameter_count) > HIGH_COST
    return HIGH_COST_L1_STRENGTHS if is_high_cost else L1_STRENGTHS


def count_folds(row_count: int, parameter_count: int) -> int:
    affordable_count = int(FOLD_COST_BUDGET / _estimate_cost(row_count, parameter_count))
    return max(min(affordable_count, round(FOLD_ROW_BUDGET / row_count), MAX_FOLDS), 1)


def count_teachers(row_count: int, parameter_count: int) -> int:
    """Return an even count, so that two cores finish together."""
    pair_count = int(TEACHER_COST_BUDGET / _estimate_cost(row_count, parameter_count) / 2)
    return min(max(2 * pair_count, MIN_TEACHERS), MAX_TEACHERS)


def _estimate_cost(row_count: int, parameter_count: int) -> int:
    return max(row_count, MIN_ROW_COUNT) * (parameter_count + ROW_OVERHEAD)

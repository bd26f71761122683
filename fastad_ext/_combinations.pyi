from numpy import ndarray

def train_combinations(
    features: ndarray,
    rows: ndarray,
    row_counts: ndarray,
    error_bound: float,
    min_member_count: int,
    max_iteration_count: int,
    convergence_fraction: float,
    bases: ndarray,
    basis_counts: ndarray,
) -> None: ...

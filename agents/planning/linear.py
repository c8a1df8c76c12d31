"""Solving x = b + P x to the precision of float64, for a chain P that ends from every state."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tdmc_agents.planning.background import interruptibly
from tdmc_agents.planning.choices import Sparse
from tdmc_agents.planning.sweeps import EPSILON, Floats

# Chains up to this size are solved as dense matrices,
DENSE = 48
# and up to this size by sparse factors, however much those fill in.
FACTORED = 512


def solve_chain(moves: Sparse, payments: Floats, block: int | None = None) -> Floats:
    """The totals of each column of `payments`. `moves` may hold separate chains of `block` states on its diagonal."""
    columns = payments.reshape(len(payments), -1)
    # Fill-in and iteration make the work far more than the entries suggest. The whole job shares one thread,
    # because SuperLU frees its factors only in the thread that made them.
    work, block = 10 * moves.nnz, block or len(payments)
    try:
        totals = interruptibly(work, solve_columns, moves, columns, block)
    except (np.linalg.LinAlgError, RuntimeError):
        # The chance of ending was lost in rounding. A leak of that size lets the other states be solved.
        totals = interruptibly(work, solve_columns, moves * (1 - 8 * EPSILON), columns, block)
    return totals.reshape(payments.shape)


def solve_columns(moves: Sparse, columns: Floats, block: int) -> Floats:
    from scipy.sparse import csr_array, eye_array

    n_states, entries = len(columns), moves.tocoo()
    if block <= DENSE:
        dense = np.bincount(entries.row * block + entries.col % block, entries.data, n_states * block)
        systems = np.eye(block) - dense.reshape(-1, block, block)
        return np.linalg.solve(systems, columns.reshape(len(systems), block, -1)).astype(float, copy=False)

    system = eye_array(n_states, format="csr") - moves
    # The factors of a chain or a grid stay sparse. Those of a well-connected model are all but dense, but there
    # Krylov's methods are quick.
    if block > FACTORED and np.abs(entries.row - entries.col).sum() > 2 * np.sqrt(block) * entries.nnz:
        totals = krylov(system, columns, None, 100)
        if totals is None:
            # They are slow where the moves are nearly certain. Each state's likeliest move then all but solves the
            # system, and a graph with one edge from each node has no fill-in.
            order = np.lexsort((np.where(entries.row == entries.col, 0, -entries.data), entries.row))
            kept = entries.row == entries.col
            kept[order[np.flatnonzero(np.diff(entries.row[order], prepend=-1))]] = True
            likeliest = csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), moves.shape)
            totals = krylov(system, columns, factorize(eye_array(n_states) - likeliest), 1000)
        if totals is not None:
            return totals
    inverse = factorize(system)
    totals = inverse(columns)
    return totals + inverse(columns - system @ totals)


def factorize(system: Sparse) -> Callable[[Floats], Floats]:
    from scipy.sparse.linalg import splu

    # Pivots stay on the diagonal, which dominates.
    return splu(system.tocsc(), diag_pivot_thresh=0.0).solve


def krylov(system: Sparse, columns: Floats, rough_inverse: Any, max_steps: int) -> Floats | None:
    """Solve by BiCGSTAB, restarted on the true residual until only rounding is left. None if it stalls."""
    from scipy.sparse.linalg import LinearOperator, bicgstab

    guide = rough_inverse and LinearOperator(system.shape, rough_inverse, dtype=float)
    noise = (4 + np.sqrt(np.diff(system.indptr).max())) * EPSILON
    totals = np.zeros(columns.shape[::-1])
    for payments, total in zip(columns.T, totals, strict=True):
        residual, last_size = payments, np.inf
        while (size := np.abs(residual).max()) > noise * np.abs(total).max():
            if not size < last_size / 10:
                if size <= 16 * noise * np.abs(total).max():
                    break
                return None
            # From zero, a residual with few entries is soon orthogonal to the later ones, which breaks the method.
            guess = np.random.default_rng(0).random(len(total)) / len(total)
            with np.errstate(all="ignore"):
                step, _ = bicgstab(system, residual / size, guess, rtol=1e-9, maxiter=max_steps, M=guide)
            if not np.isfinite(step).all():
                return None
            total += size * step
            residual, last_size = payments - system @ total, size
    return totals.T

"""Real spherical harmonics as polynomials of a unit vector, their Gaunt integrals, and points that determine them."""

from functools import cache
from itertools import product

import numpy as np
import torch
from scipy.integrate import lebedev_rule
from scipy.linalg import qr
from scipy.special import sph_harm_y
from torch import Tensor

_QUADRATURE_ORDER = 23  # exact for Gaunt integrals up to l = 5
_CANDIDATE_ORDER = 59  # a rule of 1,202 points


def degrees(l_max: int) -> np.ndarray:
    """The l of each of the (l_max + 1)² harmonics."""
    return np.repeat(np.arange(l_max + 1), 2 * np.arange(l_max + 1) + 1)


def harmonics(directions: Tensor, l_max: int) -> Tensor:
    """(..., 3) unit vectors to (..., (l_max + 1)²) orthonormal harmonics, for l_max ≤ 11. Smooth at the poles."""
    exponents, coefficients = _polynomials(l_max, directions.dtype, directions.device)
    powers = [torch.ones_like(directions)]
    for _ in range(l_max):
        powers.append(powers[-1] * directions)
    x, y, z = torch.stack(powers).movedim(-1, 0)
    monomials = x[exponents[0]] * y[exponents[1]] * z[exponents[2]]
    return monomials.movedim(0, -1) @ coefficients


@cache
def gaunt(l_max: int) -> np.ndarray:
    """∫ Y_L Y_L' Y_L'' over the sphere, with l, l' ≤ l_max and l'' ≤ 2 l_max."""
    points, weights = lebedev_rule(_QUADRATURE_ORDER)
    values = _evaluated(points.T, 2 * l_max)
    low = values[:, : (l_max + 1) ** 2]
    return np.asarray(np.einsum("p,pa,pb,pc->abc", weights, low, low, values, optimize=True).round(14))


@cache
def interpolation_points(l_max: int) -> tuple[np.ndarray, np.ndarray]:
    """Q = (l_max + 1)² directions (Q, 3) whose values fix a sum of harmonics, and the harmonics there (Q, Q).

    Pivoting picks them from a fine rule, each as independent of the earlier ones as can be (approximate Fekete points).
    """
    candidates = lebedev_rule(_CANDIDATE_ORDER)[0].T
    values = _evaluated(candidates, l_max)
    chosen = qr(values.T, mode="r", pivoting=True)[1][: values.shape[1]]
    return candidates[chosen], values[chosen]


def rotation_matrices(rotations: np.ndarray, l_max: int) -> np.ndarray:
    """D (G, K, K) such that Y(R x) = D Y(x), for proper or improper rotations R (G, 3, 3)."""
    points, values = interpolation_points(l_max)
    turned = harmonics(torch.from_numpy(points @ rotations.mT), l_max).numpy()
    return np.asarray((np.linalg.inv(values) @ turned).mT)


@cache
@torch.inference_mode(False)  # the tensors are kept, and may later be differentiated through
def _polynomials(l_max: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The exponents (3, M) and coefficients (M, harmonics) of the monomials of degree l_max and l_max − 1.

    On the sphere, those span all the harmonics up to l_max.
    """
    points = lebedev_rule(_QUADRATURE_ORDER)[0].T
    all_powers = product(range(l_max + 1), repeat=3)
    exponents = np.array([powers for powers in all_powers if l_max - 1 <= sum(powers) <= l_max])
    monomials = (points[:, None] ** exponents).prod(axis=-1)
    coefficients = np.linalg.lstsq(monomials, _evaluated(points, l_max))[0]
    return torch.tensor(exponents.T, device=device), torch.tensor(coefficients, dtype=dtype, device=device)


def _evaluated(points: np.ndarray, l_max: int) -> np.ndarray:
    """The real harmonics (P, (l_max + 1)²) at unit vectors (P, 3), from SciPy's complex ones."""
    x, y, z = points.T
    degree = degrees(l_max)
    order = np.arange(len(degree)) - degree * (degree + 1)
    values = sph_harm_y(degree, abs(order), np.arccos(z)[:, None], np.arctan2(y, x)[:, None])
    return np.asarray(np.where(order < 0, values.imag, values.real) * np.where(order == 0, 1, np.sqrt(2)))

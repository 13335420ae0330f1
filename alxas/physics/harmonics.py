"""Real spherical harmonics as polynomials of a unit vector, and their Gaunt integrals."""

from functools import cache
from itertools import product

import numpy as np
import torch
from scipy.integrate import lebedev_rule
from scipy.special import sph_harm_y
from torch import Tensor


def degrees(l_max: int) -> np.ndarray:
    """The l of each of the (l_max + 1)² harmonics."""
    return np.repeat(np.arange(l_max + 1), 2 * np.arange(l_max + 1) + 1)


def harmonics(directions: Tensor, l_max: int) -> Tensor:
    """(..., 3) unit vectors to (..., (l_max + 1)²) orthonormal harmonics. Smooth at the poles."""
    exponents, coefficients = _polynomials(l_max, directions.device)
    powers = [torch.ones_like(directions)]
    for _ in range(l_max):
        powers.append(powers[-1] * directions)
    x, y, z = torch.stack(powers).movedim(-1, 0)
    return (x[exponents[0]] * y[exponents[1]] * z[exponents[2]]).movedim(0, -1) @ coefficients


@cache
def gaunt(l_max: int) -> Tensor:
    """∫ Y_L Y_L' Y_L'' over the sphere, with l, l' ≤ l_max and l'' ≤ 2 l_max."""
    _, weights, values = _on_quadrature(2 * l_max)
    low = values[:, : (l_max + 1) ** 2]
    return torch.tensor(np.einsum("p,pa,pb,pc->abc", weights, low, low, values, optimize=True).round(12)).float()


@cache
@torch.inference_mode(False)  # the tensors are kept, and may later be differentiated through
def _polynomials(l_max: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """On the sphere, monomials of degree l_max and l_max − 1 span all the harmonics up to l_max."""
    points, _, values = _on_quadrature(l_max)
    exponents = np.array(
        [powers for powers in product(range(l_max + 1), repeat=3) if l_max - 1 <= sum(powers) <= l_max]
    )
    coefficients = np.linalg.lstsq((points[:, None] ** exponents).prod(axis=-1), values)[0]
    return torch.tensor(exponents.T, device=device), torch.tensor(coefficients, dtype=torch.float32, device=device)


def _on_quadrature(l_max: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    (x, y, z), weights = lebedev_rule(23)
    degree = degrees(l_max)
    order = np.arange(len(degree)) - degree * (degree + 1)
    values = sph_harm_y(degree, abs(order), np.arccos(z)[:, None], np.arctan2(y, x)[:, None])
    real = np.where(order < 0, values.imag, values.real) * np.where(order == 0, 1, np.sqrt(2))
    return np.stack([x, y, z], axis=1), weights, real

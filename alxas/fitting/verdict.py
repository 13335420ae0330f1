"""Whether a fit is to be believed and, if not, what it leaves unexplained.

The limits follow from how well the theory does on right structures. Its paths are good to a tenth, so the residual may
be three tenths of the fit at any distance, and hold 0.3² of the fine structure's power. Where the fit has no path,
those that are left out may reach the usual tenth of the highest peak.
"""

import numpy as np
from scipy.special import chdtrc

from alxas.fitting.components import LOG_S02
from alxas.fitting.curves import ExafsCurves, NearEdgeCurves
from alxas.fitting.optimiser import Fit
from alxas.fitting.ranges import USUAL_NEAR_EDGE_ERROR, USUAL_PATH_ERROR

WORST_PATH_ERROR = USUAL_PATH_ERROR * 1.5**2.33
"""The estimated error scatters by a factor of 1.5 between right structures, and 99 in 100 stay below this."""
_WORST_RESIDUAL = 3 * USUAL_PATH_ERROR
MOST_MISSED_EXAFS = _WORST_RESIDUAL**2
WORST_R_FACTOR = (3 * USUAL_NEAR_EDGE_ERROR) ** 2
MOST_MISSED_NEAR_EDGE = 1 / 3
"""A fit to the near edge, or to a difference, has to explain twice as much fine structure as it misses."""
WORST_PULL = 3.5
"""Widths of a prior. Of a hundred Gaussian numbers, one passes this in one fit of twenty."""

_WORST_AMPLITUDE_PULL = 2.33
"""S0² is all that tells four neighbours from six, so it is held to 1 in 100 on each side."""

_OF_EXAFS = {
    "s02_phase": "a phase of S0²",
    "loss": "a mean free path",
    "e0": "an edge energy",
    "stiffness": "a σ²",
    "lattice_stiffness": "a σ² of the outer shells",
    "anharmonicity": "a third cumulant",
    "shift": "a shift between the scans' energies",
}
_OF_NEAR_EDGE = {"e0": "an edge energy", "log_step": "an edge step", "shift": _OF_EXAFS["shift"]}
_BLURS = {"log_gaussian": "a resolution", "lorentzian": "a lifetime", "damping": "a damping", "disorder": "a σ²"}
"""Only too much of these can hide a wrong structure."""


def exafs_objection(curves: ExafsCurves) -> str | None:
    distance, excess = curves.worst_peak(_WORST_RESIDUAL, USUAL_PATH_ERROR)
    peak = f"leaves a peak at {distance:.1f} Å in |χ(R)| unexplained"
    if curves.missed > MOST_MISSED_EXAFS:
        limit = f"a right structure misses at most {MOST_MISSED_EXAFS:.0%}"
        return f"the best fit misses {min(curves.missed, 1):.1%} of the EXAFS, where {limit}, and {peak}"
    if curves.theory_error > WORST_PATH_ERROR:
        limit = f"a right structure needs at most {WORST_PATH_ERROR:.1%}"
        return f"the best fit needs paths that are {curves.theory_error:.1%} off, where {limit}, and {peak}"
    if excess > 1:
        return f"the best fit {peak}"
    # The fit shares a wrong amplitude between S0² and the paths' errors, and each alone may stay within its limit.
    width = np.hypot(LOG_S02.width, USUAL_PATH_ERROR)
    least, most = np.exp(LOG_S02.mean + width * _WORST_AMPLITUDE_PULL * np.array([-1, 1]))
    if curves.s02 and not least <= (needed := curves.s02 * curves.gain) <= most:
        return (
            f"the scan needs an amplitude S0² of {needed:.2f}, where physics allows {least:.2f} to {most:.2f} "
            "(another number of neighbours, or a sample that is too thick)"
        )
    return None


def near_edge_objection(curves: NearEdgeCurves) -> str | None:
    """For a scan with no EXAFS. Beside the EXAFS, a poor near edge only loses its weight."""
    worst = curves.energy[np.abs(curves.residual).argmax()]
    where = f"and is farthest off at {worst:.1f} eV"
    r_factor = curves.r_factor(curves.refined) * (1 - curves.residual_over_noise**-2)
    if r_factor > WORST_R_FACTOR and not curves.is_difference:
        limit = f"a right structure has at most {WORST_R_FACTOR:.2f}"
        return f"the best fit has an R-factor of {r_factor:.3f}, where {limit}, {where}"
    if curves.missed > MOST_MISSED_NEAR_EDGE:
        return f"the best fit misses {min(curves.missed, 1):.0%} of the near edge's fine structure, {where}"
    return None


def prior_objections(fit: Fit) -> list[str]:
    """What the fit had to do to get as close as it did."""
    needs = []
    for target in fit.posterior.targets:
        meanings = _OF_EXAFS if target.has_exafs else _OF_NEAR_EDGE | _BLURS
        for name, prior in target.priors.items():
            kind = name.rpartition(".")[2]
            pulls = (fit.estimate.parameters[name] - prior.mean) / prior.width
            if kind in meanings and (pulls if kind in _BLURS else np.abs(pulls)).max() > WORST_PULL:
                needs.append(meanings[kind])
    objections = [f"the fit needs {' and '.join(dict.fromkeys(needs))} far from what physics allows"] if needs else []
    fractions, sigmas = fit.measured(fit.posterior.targets[0].sample.fractions)
    if (fractions < -np.hypot(WORST_PULL * sigmas, USUAL_PATH_ERROR)).any():
        objections.append(f"the fit needs a share of {fractions.min():.2f} of component {fractions.argmin() + 1}")
    if any(_is_strained(fit, phase) for phase in range(len(fit.posterior.phases))):
        objections.append("the fit had to strain the starting structure's bonding far beyond the restraints")
    return objections


def _is_strained(fit: Fit, phase: int) -> bool:
    """Whether one restraint is pulled too far, or all together are.

    Only the coordinates that the scans decide have reason to leave the start, so the pulls' squares add up to a χ²
    with that many degrees of freedom. A fit on a false peak bends the others too.
    """
    pulls = fit.posterior.phases[phase].restraints.residuals(fit.estimate.states[phase][None])
    chance = chdtrc(max(fit.determined(phase), 1), np.square(pulls).sum())
    return bool(np.abs(pulls).max(initial=0) > WORST_PULL or chance < chdtrc(1, WORST_PULL**2))

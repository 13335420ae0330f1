"""The mistakes that a good fit can hide, each tried against the structure on the EXAFS alone.

The verdict's limits have to allow for any error of the theory, anywhere. A named alternative is a far sharper test.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.build import bulk

from alxas.fitting.components import Computed
from alxas.fitting.optimiser import Fit, fit, located
from alxas.fitting.parameters import Estimate
from alxas.fitting.phase import Phase
from alxas.fitting.posterior import Posterior, Target
from alxas.fitting.sample import FRACTIONS, Sample
from alxas.fitting.settings import Freedom
from alxas.fitting.shells import shells_of
from alxas.fitting.vibrations import Vibrations
from alxas.models.pretrained.model import Pretrained
from alxas.physics.exafs import ExafsInputs
from alxas.physics.free_atoms import LIGHTEST_ABSORBERS
from alxas.refine.bench import absorbers_of
from alxas.structures.sites import Site
from alxas.structures.symmetry import space_group_dataset

TOO_CLOSE = 3.0
"""In the logarithm of the evidence. At odds under 20 to 1, a scan does not tell two structures apart."""

_OTHER_STACKING = {(225, 1): "hcp", (194, 2): "fcc", (216, 2): "wurtzite", (186, 4): "zincblende"}
"""By space group and atoms in the primitive cell, the lattice with the same layers in the other order."""
_OXIDE_BONDS = (1.75, 2.0, 2.25)  # Å; a fit finds any within 0.15 Å of its start
_APART = 0.2  # Å by which the oxygen must be nearer than the structure's own neighbours
_FIRST_SHARE = 0.15
_LIGHT = {"B", "C", "N", "O", "F"}
_TETRAHEDRON = np.array([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / np.sqrt(3)


def rival_objection(peak: Fit, target: int) -> str | None:
    """For a scan with EXAFS, of a sample that is taken to be one structure."""
    scan = peak.posterior.targets[target].exafs_alone()
    (component,) = scan.sample.computed
    component = replace(component, theory=None, solved=None)
    e0 = component.exafs_e0(peak.estimate[None])[0]
    guess = Estimate(peak.estimate.states, peak.estimate.parameters | {f"{component.name}.e0": e0})
    own = fit(_posterior(scan, [component]), guess)
    return _stacking_objection(own) or _oxide_objection(own)


def other_stacking(atoms: Atoms) -> tuple[str, Atoms] | None:
    """The name and structure of a close-packed crystal's twin, at the same density."""
    if not atoms.pbc.all() or (dataset := space_group_dataset(atoms)) is None:
        return None
    lattice = _OTHER_STACKING.get((dataset.number, len(set(dataset.mapping_to_primitive))))
    elements = list(dict.fromkeys(atoms.symbols))
    if lattice is None or len(elements) != (1 if lattice in ("fcc", "hcp") else 2):
        return None
    twin = bulk("".join(elements), lattice, a=1.0, covera=np.sqrt(8 / 3))
    scale = np.cbrt(atoms.get_volume() / len(atoms) * len(twin) / twin.get_volume())
    twin.set_cell(twin.cell * scale, scale_atoms=True)
    return lattice, twin


def _stacking_objection(own: Fit) -> str | None:
    (scan,) = own.posterior.targets
    (component,) = scan.sample.computed
    if (found := other_stacking(component.phase.geometry.atoms)) is None:
        return None
    lattice, twin = found
    rival = _like(component, twin, component.exafs_inputs[0], component.name, 0)
    posterior = _posterior(scan, [replace(rival, is_finite=component.is_finite)])
    gain = fit(*located(posterior, posterior.start())).log_evidence - own.log_evidence
    if gain < TOO_CLOSE:
        return None
    return f"the EXAFS is over 20 times likelier with the layers stacked as in {lattice}"


def _oxide_objection(own: Fit) -> str | None:
    """Light neighbours scatter so weakly that a large share of oxide can pass for a low S0².

    The evidence charges the oxide for its share, bond and energy, so that it starts at odds of about 1 to 20.
    """
    (scan,) = own.posterior.targets
    (component,) = scan.sample.computed
    nearest = shells_of(component)[0]
    if {nearest.neighbour, component.scan.absorber} & _LIGHT or component.scan.edge not in LIGHTEST_ABSORBERS:
        return None
    longest = nearest.distance(component, own.estimate.states[0][None])[0] - _APART
    fits = [_with_oxide(own, bond) for bond in _OXIDE_BONDS if bond < longest]
    best = max([own, *fits], key=lambda trial: trial.log_evidence)
    if best is own or best.posterior.targets[0].sample.fractions(best.estimate[None])[0, 1] < 0:
        return None
    bond = np.linalg.norm(best.estimate.states[1][1] - best.estimate.states[1][0])
    return f"the scan shows light neighbours at {bond:.1f} Å that the structure lacks, as from a share of oxide"


def _with_oxide(own: Fit, bond: float) -> Fit:
    """With a share of absorbers that have four oxygen atoms around them, and nothing more."""
    (scan,) = own.posterior.targets
    (component,) = scan.sample.computed
    absorber = component.scan.absorber
    atoms = Atoms([absorber, *"OOOO"], bond * _TETRAHEDRON)
    inputs = Pretrained(absorber, edge=component.scan.edge).exafs_inputs(Site(atoms, 0))
    oxide = _like(component, atoms, inputs, "oxide", 1)
    first = {
        "oxide.e0": own.estimate.parameters[f"{component.name}.e0"],
        f"{scan.sample.name}.{FRACTIONS}": np.array([0.5 - _FIRST_SHARE, _FIRST_SHARE - 0.5]),
    }
    guess = Estimate((*own.estimate.states, oxide.phase.geometry.start), own.estimate.parameters | first)
    return fit(_posterior(scan, [component, oxide]), guess)


def _like(component: Computed, atoms: Atoms, inputs: ExafsInputs, name: str, index: int) -> Computed:
    """Another structure, with one kind of site, in the same scan and at the same temperature."""
    phase = Phase.of(atoms, Freedom())
    absorbers = absorbers_of(phase, component.scan.absorber)
    vibrations = Vibrations(absorbers, component.vibrations.temperature, name)
    return Computed(name, component.scan_name, component.scan, index, phase, absorbers, vibrations, [inputs])


def _posterior(scan: Target, components: Sequence[Computed]) -> Posterior:
    target = replace(scan, sample=Sample(scan.sample.name, components))
    return Posterior([component.phase for component in components], [target])

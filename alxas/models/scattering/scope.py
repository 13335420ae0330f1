"""What the scattering recipe can learn, and with which learner."""

from collections.abc import Sequence
from functools import cache

from ase.data import atomic_numbers

from alxas.dataset.labels import Label, Theory
from alxas.models.scattering.layout import cards_of, curves_of, radii_of
from alxas.physics.embedding import FINAL_STATES
from alxas.structures.bodies import is_condensed
from alxas.structures.clusters import cluster_around
from alxas.structures.composition import composition_of
from alxas.structures.sites import geometry_key

SMALL_CLUSTER = 64
"""The most atoms that may scatter for the `regression` learner."""
FEWEST_TO_REGRESS = 48
"""Geometries from which that learner is the more accurate, on QM9."""
_HEAVIEST_LIGHT = atomic_numbers["Ar"]
_BEYOND_SCATTERING = ("DEBY", "SIG2", "SIG3", "SFCO", "CORR", "MULT")
"""Cards by which FEFF changes the spectrum in ways that its curves do not show."""


@cache
def obstacle(theory: Theory) -> str | None:
    """Why the spectra of this FEFF recipe do not follow from their curves by full multiple scattering, or None."""
    cards = {words[0][:4]: words[1:] for words in map(str.split, cards_of(theory)) if words}
    if "XANE" not in cards:
        return "they are not FEFF's"
    radii = radii_of(theory)
    if (cards.get("EDGE") or ["K"])[0] not in FINAL_STATES:
        return f"their edge is none of {', '.join(FINAL_STATES)}"
    if not radii.fms or radii.paths > radii.fms:
        return "FEFF summed paths outside an FMS cluster"
    if unfit := [name for name in _BEYOND_SCATTERING if name in cards]:
        return f"FEFF's {unfit[0]} card changed them after the scattering"
    return None


def is_learnable(label: Label) -> bool:
    """A label from an earlier rule for FEFF's input serves only if it has the potentials that it would have today."""
    if label.packed_curves is None or obstacle(label.theory):
        return False
    if label.theory.recipe == "; ".join(cards_of(label.theory)):
        return True
    return curves_of(label).numbers == composition_of(label.site, radii_of(label.theory)).elements.tolist()


def suits_regression(labels: Sequence[Label], edge: str, is_started: bool) -> bool:
    """Small clusters at a K edge, among which are many of light atoms, unless that learner `is_started` already."""
    radii = radii_of(labels[0].theory)
    if edge != "K" or not radii.one_scf_cluster:
        return False
    sites = [label.site for label in labels]
    light = {geometry_key(site.atoms) for site in sites if site.atoms.numbers.max() <= _HEAVIEST_LIGHT}
    if len(light) < FEWEST_TO_REGRESS and not is_started:
        return False
    large = (site for site in sites if len(site.atoms) > SMALL_CLUSTER)
    if any(len(cluster_around(site, radii.fms).numbers) > SMALL_CLUSTER for site in large):
        return False
    return not any(map(is_condensed, sites))

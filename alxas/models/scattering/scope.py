"""What the scattering recipe can learn, and with which learner."""

from collections.abc import Sequence

from ase.data import atomic_numbers

from alxas.dataset.labels import Label, Theory
from alxas.models.scattering.layout import cards_of, radii_of
from alxas.physics.embedding import FINAL_STATES
from alxas.structures.clusters import cluster_around
from alxas.structures.composition import is_condensed
from alxas.structures.sites import geometry_key

SMALL_CLUSTER = 64
"""The most atoms that may scatter for the `regression` learner."""
FEWEST_TO_REGRESS = 48
"""Geometries from which that learner is the more accurate, on QM9."""
_HEAVIEST_TO_REGRESS = atomic_numbers["Ar"]
_BEYOND_SCATTERING = ("DEBY", "SIG2", "SIG3", "SFCO", "CORR", "MULT")
"""Cards by which FEFF changes the spectrum in ways that its curves do not show."""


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
    return label.packed_curves is not None and obstacle(label.theory) is None


def suits_regression(labels: Sequence[Label], edge: str, is_started: bool) -> bool:
    """Small clusters of light atoms at a K edge; and enough of them, unless that learner `is_started` already."""
    radii = radii_of(labels[0].theory)
    if edge != "K" or not radii.one_scf_cluster:
        return False
    if not is_started and len({geometry_key(label.site.atoms) for label in labels}) < FEWEST_TO_REGRESS:
        return False
    return not any(
        site.atoms.numbers.max() > _HEAVIEST_TO_REGRESS
        or is_condensed(site)
        or (len(site.atoms) > SMALL_CLUSTER and len(cluster_around(site, radii.fms).numbers) > SMALL_CLUSTER)
        for site in (label.site for label in labels)
    )

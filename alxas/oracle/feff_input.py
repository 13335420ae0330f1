"""From a site and a template to the text of `feff.inp`."""

import re

import numpy as np
from ase.data import chemical_symbols
from scipy.spatial.transform import Rotation

from alxas.oracle.template import Template
from alxas.structures.checks import fault_in
from alxas.structures.clusters import cluster_around
from alxas.structures.sites import Site, is_periodic

MOST_ATOMS = 1000
MOST_ELEMENTS = 11
MOST_SCATTERERS = 400  # one run then takes hours
SMALL_MIXING = 0.05
_TURN = Rotation.from_rotvec([0.3, -0.5, 0.8])


def feff_input(site: Site, template: Template, turned: bool = False) -> str:
    """One potential for the absorber and one per element among the other atoms. Raises ValueError if FEFF cannot."""
    if fault := fault_in(site.atoms, as_is=True):  # FEFF would drop an atom that sits on the absorber, silently
        raise ValueError(fault)
    reach = max(template.radius("FMS"), template.radius("RPATH"), 4.0)
    cluster = cluster_around(site, reach + max(template.radius("SCF"), 3.0))
    numbers = cluster.numbers
    vectors = cluster.vectors
    distances = cluster.distances
    # A potential whose atoms all lie outside the cluster in which FEFF solves for it is fatal.
    one_scf_cluster = (template.values("SCF") or [])[1:2] == ["1"]
    needed = min(reach, template.radius("SCF")) if one_scf_cluster else reach
    elements = np.unique(numbers[1:][distances[1:] <= needed]).tolist()
    if not elements:
        raise ValueError(f"no other atom lies within {needed} Å of the absorber.")
    if len(elements) > MOST_ELEMENTS or (distances <= template.radius("FMS")).sum() > MOST_SCATTERERS:
        raise ValueError(
            f"the FMS cluster is limited to {MOST_SCATTERERS} atoms and {MOST_ELEMENTS} elements. "
            "Use a template with a smaller radius, such as `complex` or `crystal`."
        )
    # In a piece of a larger system the listed atoms are no fair sample, so FEFF is given the composition.
    shares = [""] * (len(elements) + 1)
    if is_periodic(site.atoms):
        counts = np.bincount(site.atoms.numbers)[elements]
        shares = [f" {share:.6g}" for share in (0.01, *counts / counts.min())]
    title = re.sub(r"[^\w.+-]", "_", site.name, flags=re.ASCII)[:50]
    lines = [f"TITLE {title} site {site.index}", *template.cards, "POTENTIALS"]
    for potential, (number, share) in enumerate(zip([numbers[0], *elements], shares, strict=True)):
        lines.append(f"{potential} {number} {chemical_symbols[number]} -1 -1{share}")
    lines += ["ATOMS", "0.000000 0.000000 0.000000 0"]
    for number, (x, y, z) in zip(
        numbers[1:MOST_ATOMS], (_TURN.apply(vectors) if turned else vectors)[1:], strict=False
    ):
        if number in elements:
            lines.append(f"{x:.6f} {y:.6f} {z:.6f} {elements.index(number) + 1}")
    return "\n".join([*lines, "END", ""])


def second_tries(site: Site, template: Template) -> dict[str, str]:
    """For a pattern in FEFF's reason, an input that may succeed and describes the same physics."""
    tries = {"XCPOT": feff_input(site, template, turned=True)}
    if scf := template.values("SCF"):
        scf = scf + ["", "0", "100", "0.2"][len(scf) :]
        if float(scf[3]) > SMALL_MIXING:
            gentle = template.with_card("SCF", [*scf[:3], str(SMALL_MIXING), *scf[4:]])
            tries["Convergence not reached|bad counts"] = feff_input(site, gentle)
    return tries

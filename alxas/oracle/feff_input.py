"""From a site and a template to the text of `feff.inp`."""

from ase.data import chemical_symbols
from scipy.spatial.transform import Rotation

from alxas.dataset.template import Template
from alxas.files import plain_name
from alxas.structures.checks import fault_in
from alxas.structures.composition import MOST_SCATTERERS, composition_of
from alxas.structures.sites import Site

MOST_ELEMENTS = 11
SMALL_MIXING = 0.05
_TURN = Rotation.from_rotvec([0.3, -0.5, 0.8])


def feff_input(site: Site, template: Template, turned: bool = False) -> str:
    """One potential for the absorber and one per element among the other atoms. Raises ValueError if FEFF cannot."""
    if fault := fault_in(site.atoms, as_is=True):  # FEFF would drop an atom that sits on the absorber, silently
        raise ValueError(fault)
    composition = composition_of(site, template.radii)
    cluster = composition.cluster
    if len(cluster.numbers) == 1:
        raise ValueError("no other atom lies within the template's SCF and FMS radii of the absorber.")
    scatterers = composition.scatterers
    if len(composition.elements) - 1 > MOST_ELEMENTS or scatterers > MOST_SCATTERERS:
        raise ValueError(
            f"the FMS cluster is limited to {MOST_SCATTERERS} atoms and {MOST_ELEMENTS} elements. "
            "Use a template with a smaller radius, such as `complex` or `crystal`."
        )
    title = plain_name(site.name, 50)
    template = template.with_radii(composition.radii)
    template = template.with_numbered_ions(composition.elements.tolist(), site.charge / len(site.atoms))
    lines = [f"TITLE {title} site {site.index}", *template.cards, "POTENTIALS"]
    for potential, (number, share) in enumerate(zip(composition.elements, composition.shares, strict=True)):
        lines.append(f"{potential} {number} {chemical_symbols[number]} -1 -1 {share:.6g}")
    lines.append("ATOMS")
    vectors = _TURN.apply(cluster.vectors) if turned else cluster.vectors
    for (x, y, z), potential in zip(vectors, composition.potentials, strict=True):
        lines.append(f"{x:.6f} {y:.6f} {z:.6f} {potential}")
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

"""A FEFF template: the cards of an input file, without its title, potentials and atoms."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ase.data import atomic_numbers, chemical_symbols

from alxas.dataset.cards import WHOLE_CHARGE, fault_in_cards, name_of_card, split_cards
from alxas.errors import AlxasError
from alxas.files import bundled, open_text
from alxas.settings import suggest
from alxas.structures.bodies import is_condensed
from alxas.structures.clusters import cluster_around
from alxas.structures.composition import Radii
from alxas.structures.sites import Site

CROWD = 150
"""Atoms within `molecule`'s FMS radius, as in a protein or a droplet, beyond which its cost nears the time limit."""


@dataclass(frozen=True)
class Template:
    cards: tuple[str, ...]
    """A card such as EGRID has several lines."""

    @classmethod
    def parse(cls, text: str) -> Template:
        """The cards of a template or of a whole `feff.inp`, with comments, case and spacing made uniform."""
        return cls(tuple(split_cards(text)))

    @classmethod
    def load(cls, name_or_file: str | Path, edge: str | None = None) -> Template:
        named = {path.stem: path for path in sorted(bundled("feff_templates").glob("*.inp"))}
        path = named.get(str(name_or_file), Path(name_or_file))
        if not path.is_file():
            raise AlxasError(f"No FEFF template or file is called {str(name_or_file)!r}. {suggest(str(path), named)}")
        with open_text(path) as file:
            template = cls.parse(file.read())
        if fault := fault_in_cards(template.cards):
            raise AlxasError(f"{path}: {fault}")
        return template if edge in (None, template.edge) else template.with_card("EDGE", [str(edge)])

    @classmethod
    def suited_to(cls, site: Site, edge: str | None = None) -> Template:
        """`crystal` in a solid or a liquid; `complex` for an absorber beyond argon or in a crowd; else `molecule`.

        At the L2 and L3 edges the core hole is left out. It would pull the empty d states below the Fermi level, and
        with them the white line that every scan shows.
        """
        template = cls._by_surroundings(site, edge)
        return template.with_card("COREHOLE", ["NONE"]) if template.edge in ("L2", "L3") else template

    @classmethod
    def _by_surroundings(cls, site: Site, edge: str | None) -> Template:
        if is_condensed(site):
            return cls.load("crystal", edge)
        molecule = cls.load("molecule", edge)
        is_heavy = atomic_numbers[site.absorber] > atomic_numbers["Ar"]
        is_crowded = len(cluster_around(site, molecule.radii.fms).numbers) > CROWD
        return cls.load("complex", edge) if is_heavy or is_crowded else molecule

    def values(self, card: str) -> list[str] | None:
        return next((line.split()[1:] for line in self.cards if name_of_card(line) == name_of_card(card)), None)

    def without(self, *cards: str) -> Template:
        names = set(map(name_of_card, cards))
        return Template(tuple(line for line in self.cards if name_of_card(line) not in names))

    def with_card(self, card: str, values: list[str]) -> Template:
        return Template((" ".join([card, *values]), *self.without(card).cards))

    def for_exafs_phases(self) -> Template:
        """The cards of a second pass, which makes phase shifts to k = 20 Å⁻¹ from the potentials of the first."""
        cards = self.without("XANES", "EGRID")
        return cards.with_card("EXAFS", ["20"]).with_card("CONTROL", ["0", "1", "0", "0", "0", "0"])

    @property
    def radii(self) -> Radii:
        return Radii.of_cards(self.cards)

    def with_radii(self, radii: Radii) -> Template:
        template = self
        for card, radius, own in (("SCF", radii.scf, self.radii.scf), ("FMS", radii.fms, self.radii.fms)):
            if radius != own:
                template = template.with_card(card, [str(radius), *(self.values(card) or [])[1:]])
        return template

    def with_numbered_ions(self, elements: Sequence[int], charge_per_atom: float) -> Template:
        """ION cards as FEFF takes them, for potentials of these atomic numbers. The most specific card holds."""
        given = {words[1]: words[-1] for words in map(str.split, self.cards) if words[0] == "ION"}
        default = charge_per_atom if WHOLE_CHARGE in given else 0.0
        charges = [given.get(chemical_symbols[number].upper(), default) for number in elements]
        charges[0] = given.get("0", charges[0])
        ions = [f"ION {potential} {float(charge):.6f}" for potential, charge in enumerate(charges) if float(charge)]
        return Template((*self.without("ION").cards, *ions))

    @property
    def edge(self) -> str:
        return (self.values("EDGE") or ["K"])[0]

    @property
    def recipe(self) -> str:
        return "; ".join(self.cards).replace("\n", "; ")

"""A FEFF template: the cards of an input file, without its title, potentials and atoms."""

import re
from dataclasses import dataclass
from pathlib import Path

from ase.data import atomic_numbers

from alxas.errors import AlxasError
from alxas.files import bundled
from alxas.settings import suggest
from alxas.structures.composition import Radii, is_condensed
from alxas.structures.sites import Site

_STRUCTURE_CARDS = ("TITL", "POTE", "ATOM", "END")  # FEFF goes by a card's first four letters
_OWN_STRUCTURE = ("CIF", "LATT", "RECI", "TARG", "INCL", "LOAD", "RMUL", "OVER", "HOLE")
_NEAR_EDGE_MESH = ("XANE", "EGRI", "E_GR", "K_GR", "EXP_")
_NOT_INVARIANT = ("POLA", "ELLI", "ION", "FOLP")


@dataclass(frozen=True)
class Template:
    cards: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Template":
        """The cards of a template or of a whole `feff.inp`, with comments, case and spacing made uniform."""
        cards, inside_structure = [], False
        for line in text.upper().splitlines():
            if not (words := re.split(r"[*#!%;]", line)[0].split()):
                continue
            if words[0][0].isalpha():
                inside_structure = words[0][:4] in _STRUCTURE_CARDS
            if words[0] == "END":
                break
            if not inside_structure:
                cards.append(" ".join(words))
        return cls(tuple(cards))

    @classmethod
    def load(cls, name_or_file: str | Path, edge: str | None = None) -> "Template":
        named = {path.stem: path for path in sorted(bundled("feff_templates").glob("*.inp"))}
        path = named.get(str(name_or_file), Path(name_or_file))
        if not path.is_file():
            raise AlxasError(f"No FEFF template or file is called {str(name_or_file)!r}. {suggest(str(path), named)}")
        template = cls.parse(path.read_text(encoding="utf-8-sig", errors="replace"))
        if template.values("XANES") is None:
            raise AlxasError(f"{path} has no XANES card, so FEFF would not compute a near-edge spectrum. Add one.")
        if unwanted := [card for card in template.cards if card[:4].strip() in _OWN_STRUCTURE]:
            raise AlxasError(
                f"{path}: remove {unwanted[0]!r}. alxas writes the structure, and takes the edge from EDGE."
            )
        if unwanted := [card for card in template.cards if card[:4].strip() in _NOT_INVARIANT]:
            raise AlxasError(
                f"{path}: remove {unwanted[0]!r}. alxas averages over orientations, and numbers the potentials itself."
            )
        return template if edge in (None, template.edge) else template.with_card("EDGE", [str(edge)])

    @classmethod
    def suited_to(cls, site: Site, edge: str | None = None) -> "Template":
        """`crystal` in a solid or a liquid, `complex` for an absorber beyond argon, and otherwise `molecule`."""
        heavy = atomic_numbers[site.absorber] > atomic_numbers["Ar"]
        return cls.load("crystal" if is_condensed(site) else "complex" if heavy else "molecule", edge)

    def values(self, card: str) -> list[str] | None:
        return next((line.split()[1:] for line in self.cards if line.split()[0][:4] == card[:4]), None)

    def with_card(self, card: str, values: list[str]) -> "Template":
        others = [line for line in self.cards if line.split()[0][:4] != card[:4]]
        return Template((" ".join([card, *values]), *others))

    def for_exafs_phases(self) -> "Template":
        """The cards of a second pass, which makes phase shifts to k = 20 Å⁻¹ from the potentials of the first."""
        cards = tuple(card for card in self.cards if card[:4] not in _NEAR_EDGE_MESH)
        return Template(cards).with_card("EXAFS", ["20"]).with_card("CONTROL", ["0", "1", "0", "0", "0", "0"])

    def radius(self, card: str) -> float:
        """The radius on the FMS, SCF or RPATH card in Å; 0 without one."""
        try:
            return max(float((self.values(card) or ["0"])[0]), 0.0)
        except ValueError:
            raise AlxasError(f"The FEFF template's {card} card must start with a radius in Å.") from None

    @property
    def radii(self) -> Radii:
        return Radii.of_cards(self.cards)

    def with_radii(self, radii: Radii) -> "Template":
        template = self
        for card, radius in (("SCF", radii.scf), ("FMS", radii.fms)):
            if radius != self.radius(card):
                template = template.with_card(card, [str(radius), *(self.values(card) or [])[1:]])
        return template

    @property
    def edge(self) -> str:
        return (self.values("EDGE") or ["K"])[0]

    @property
    def recipe(self) -> str:
        return "; ".join(self.cards)

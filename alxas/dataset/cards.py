"""FEFF's cards: how a file is split into them, and which of them a template may hold.

The names, aliases and options are those of FEFF10's routines `itoken` and `rdinp`.
"""

import re
from collections.abc import Sequence

from ase.data import atomic_numbers

WHOLE_CHARGE = "CHARGE"
"""`ION CHARGE` spreads the structure's own charge evenly over its atoms."""

_ALIASES = {"RMAX": "RPAT", "MARK": "TARG", "PLAS": "MPSE", "SO2C": "SFCO", "XNCD": "XMCD"}
_STRUCTURE = ("TITL", "POTE", "ATOM")
_GRID_LINES = ("E_GR", "K_GR", "EXP_", "USER")
_LOWER_CASE_VALUES = ("CONF", "SCRE")  # FEFF knows these cards' options, and EGRID's lines, in lower case only
_ONCE_PER_OPTION = ("ION", "SCRE", "NUMD")
_OWN_FOLDER = "It needs a further file, and a calculation's folder holds only feff.inp."
_OTHER_SPECTRUM = "FEFF would not give a normalised absorption spectrum."
_NUMBERED = "alxas numbers the potentials itself."
_REFUSED = {
    name: reason
    for names, reason in {
        "CIF LATT RECI TARG INCL LOAD RMUL OVER CFAV SS": "alxas writes the structure.",
        "HOLE": "alxas takes the edge from EDGE.",
        "POLA ELLI": "alxas averages over orientations.",
        "FOLP": f"{_NUMBERED} AFOLP sets the overlap of all of them.",
        "ABSO XMCD NRIX MDFF ELNE EXEL XES DANE FPRI RIXS COMP FULL BAND": _OTHER_SPECTRUM,
        "EXTP REST": _OWN_FOLDER,
    }.items()
    for name in names.split()
}


def name_of_card(card: str) -> str:
    """FEFF goes by a card's first four letters."""
    name = card.split()[0][:4].upper()
    return _ALIASES.get(name, name)


def split_cards(text: str) -> list[str]:
    """The cards but for the title and the structure, each with its further lines, in the case that FEFF reads."""
    cards: list[str] = []
    inside_structure = False
    for line in text.splitlines():
        if not (words := _words(line)):
            continue
        name = name_of_card(words[0])
        if name == "END":
            break
        if starts_card := name[0].isalpha() and name not in _GRID_LINES:
            inside_structure = name in _STRUCTURE
        if inside_structure:
            continue
        line = " ".join(words)
        if name in _LOWER_CASE_VALUES:
            cards.append(" ".join([words[0].upper(), *map(str.lower, words[1:])]))
        elif starts_card or not cards:
            cards.append(line.upper())
        else:
            cards[-1] += "\n" + (line.lower() if name in _GRID_LINES else line)
    return cards


def fault_in_cards(cards: Sequence[str]) -> str | None:
    """Why these cards are no template, naming the card and the cure; or None."""
    names = {name_of_card(card) for card in cards}
    seen: dict[tuple[str, ...], str] = {}
    for card in cards:
        name = name_of_card(card)
        first_line = card.splitlines()[0]
        if reason := _REFUSED.get(name) or _refused_option(name, card, names):
            return f"remove {first_line!r}. {reason}"
        if cure := _mistyped(name, first_line.split()[1:]):
            return f"{first_line!r} cannot be read. {cure}"
        subject = (name, *card.split()[1:2]) if name in _ONCE_PER_OPTION else (name,)
        if (earlier := seen.setdefault(subject, card)).split()[1:] != card.split()[1:]:
            return f"it has both {earlier.splitlines()[0]!r} and {first_line!r}. Remove one."
    if "XANE" not in names:
        return "it has no XANES card, so FEFF would not compute a near-edge spectrum. Add one."
    return None


def _words(line: str) -> list[str]:
    """Commas part words, as in FEFF, but for what may be decimal commas: those are left to be refused."""
    line = re.split(r"[*#!%;]", line)[0]
    return re.sub("," if "." in line else r"(?<!\d),|,(?!\d)", " ", line).split()


def _refused_option(name: str, card: str, names: set[str]) -> str | None:
    first_line, *rows = card.splitlines()
    match name, first_line.split()[1:]:
        case "DEBY", [_, _, method, *_] if method.isdecimal() and int(method) not in (0, 3):
            return f"{_OWN_FOLDER} The Debye models, options 0 and 3, need none."
        case ("EGRI", ["2", *_]) | ("CONF", ["file", *_]):
            return f"{_OWN_FOLDER} Write that file's lines into the card."
        case "MPSE", values if values[:1] != ["0"] and "OPCO" not in names:
            return f"{_OWN_FOLDER} With an OPCONS card FEFF makes that loss.dat itself."
        case "SPIN", values if values[:1] != ["0"]:
            return _OTHER_SPECTRUM
        case "CONT", [potentials, phases, *_, spectrum] if "0" in (potentials, spectrum) or (
            phases == "0" and len(card.split()) > 5
        ):
            return "Each calculation starts in an empty folder, so it needs potentials, phase shifts and the last step."
        case "NUMD", [potential, *_] if potential != "0":
            return _NUMBERED
        case "CONF", _ if any(row.split()[0].isdecimal() and int(row.split()[0]) for row in rows):
            return f"{_NUMBERED} Start a line with 0 for the absorber, or with -1 for all atoms of its element."
    return None


def _mistyped(name: str, values: list[str]) -> str | None:
    if any("," in value for value in values):
        return "Write decimal points, and spaces between the numbers."
    match name, values:
        case "SCF" | "FMS" | "RPAT", _ if not all(map(_is_number, values)) or (name != "RPAT" and not values):
            return "It takes numbers, of which the first is a radius in Å."
        case "EDGE", _ if len(values) != 1:
            return "It takes one edge, such as K or L3."
        case "ION", [which, charge] if (which == "0" or which.title() in atomic_numbers) and _is_number(charge):
            return None
        case "ION", _ if values != [WHOLE_CHARGE]:
            return f"{_NUMBERED} Write `ION Fe 0.5` for an element, `ION 0 0.5` for the absorber, or `ION CHARGE`."
    return None


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(E[-+]?\d+)?", text) is not None

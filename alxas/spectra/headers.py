"""What a header calls the columns below it."""

import re
from dataclasses import dataclass, replace

import numpy as np

from alxas.spectra.cells import is_number, split_cells
from alxas.spectra.columns import Table, steady_columns

_UNIT = re.compile(r"[(\[].*[)\]]|/?k?ev|deg(rees?)?|rad(ians?)?|a\.?u\.?|arb\.?|units?|counts|\*|/", re.I)
_ABSCISSA_UNIT = re.compile(
    r"(?<![a-z])(k?ev|deg|rad|steps?|pixels?)(?:rees?|ians?)?(?![a-z])|(?<=energy)(k?ev)$", re.I
)
_ENERGY = re.compile(r".*energ(y|ie|ia).*|(photon|mono|dcm)?(e|pe|en|ene|omega|hv|hν|nrg)(k?ev)?|k?ev")
_ANGLE = re.compile(r"(mono|dcm)?(angle|theta|bragg(angle)?)(deg\w*|rad\w*)?")
_MARKER = re.compile(r"^[\s\"]*?(#[LC]\s|#\(\d\)|[#*!%]+(\s+#)?|//|;\s)")
_XDI_COLUMN = re.compile(r"\W*column\.([1-9]\d{0,5})\s*:\s*([^|]*[^|\s,;\"])", re.I)
_LISTED = re.compile(r"(?:^|\s)(?:col(?:umn)?\.? ?(\d+) ?[:=]|(\d+)\)) +(\S.*?)(?=\s+\d+\) |\s*$)", re.I)
_NEAR = 8  # lines above the numbers in which the names may stand
_PHOTON_FACTORY_MODES = {"1": "I0", "2": "It", "3": "If", "4": "TEY"}


@dataclass(frozen=True)
class Column:
    number: int
    """From 1."""
    name: str
    """With its unit, or empty."""
    values: np.ndarray

    @property
    def key(self) -> str:
        """The name in lower-case letters and digits, without its unit or a column number: `4_I0 (nA)` gives `i0`."""
        bare = re.sub(rf"^{self.number}_|_c{self.number}$", "", self.name.lower())
        if not re.match(r"-?(ln|log) ?\(", bare):
            bare = re.sub(r"[(\[][^)\]]*[)\]]|/\s*(?!i[0o]|\s).*", "", bare)
        return re.sub(r"[\W_]+", "", bare) or re.sub(r"[\W_]+", "", self.name.lower())

    @property
    def unit(self) -> str | None:
        """Of an energy or an angle: ev, kev, deg, rad, step or pixel."""
        found = _ABSCISSA_UNIT.search(self.name)
        return found and (found[1] or found[2]).lower().removesuffix("s")

    @property
    def is_energy(self) -> bool:
        return bool(_ENERGY.fullmatch(self.key))

    @property
    def is_angle(self) -> bool:
        return bool(_ANGLE.fullmatch(self.key))

    def __str__(self) -> str:
        return f"column {self.number} ({self.name})" if self.name else f"column {self.number}"


def named_columns(table: Table) -> tuple[list[Column], str | None]:
    """The table's columns, and in words any way in which its header contradicts itself about them."""
    values = table.values()
    unnamed = [Column(number, "", column) for number, column in enumerate(values.T, 1)]
    header, width = table.header, len(unnamed)
    labels = _label_line(table, unnamed, steady_columns(values))
    fields = _xdi_fields(header)
    names = list(_fixed_names(header, width) or _legend(header, width) or labels or [""] * width)
    # Athena's exports list fields for columns that they then leave out, so only a full set is trusted over the labels.
    complete = sorted(fields) == list(range(1, width + 1))
    if max(fields, default=0) > width:
        fields = {1: fields[1]} if 1 in fields else {}
    for number, field in fields.items():
        if complete or names[number - 1].lower() in ("", _label(field)):
            names[number - 1] = field
    return _named(unnamed, names), _disagreement(fields, labels or [])


def _named(columns: list[Column], names: list[str]) -> list[Column]:
    return [replace(column, name=name) for column, name in zip(columns, names, strict=True)]


def _xdi_fields(header: list[str]) -> dict[int, str]:
    """`Column.N: label unit`, above the user's comments. The last of a repeated field counts."""
    fields = {}
    for line in header:
        if re.match(r"#\s*///", line):
            break
        if field := _XDI_COLUMN.match(line):
            label, *unit = field[2].split(maxsplit=1)
            fields[int(field[1])] = f"{label} ({unit[0].strip('()[]')})" if unit else label
    return fields


def _label(field: str) -> str:
    return field.split()[0].lower()


def _disagreement(fields: dict[int, str], labels: list[str]) -> str | None:
    """XDI requires the label line to match the fields. Another spelling does no harm, but another order does."""
    places = {_label(name): number for number, name in fields.items()}
    for number, label in enumerate(labels, 1):
        if number in fields and label.lower() in places and label.lower() != _label(fields[number]):
            return (
                f"its label line and its Column fields disagree: {label} is column {number} or {places[label.lower()]}"
            )
    return None


def _fixed_names(header: list[str], width: int) -> list[str] | None:
    """For FEFF's xmu.dat, and the 9809 format of the Photon Factory, SPring-8 and other Japanese beamlines."""
    text = "\n".join(header)
    if re.search(r"omega\s+e\s+k\s+mu\s+mu0", text) and width == 6:
        return ["omega", "relative", "k", "mu", "mu0", "chi"]
    if re.match(r"\W*9809\s", text) and width >= 5:
        listed = re.search(r"^\W*Mode\s+0\s+0\s(.*)", text, re.MULTILINE)
        modes = listed[1].split() if listed else ["1", "2" if "Transmission" in text else "3"]
        detectors = [_PHOTON_FACTORY_MODES.get(mode, "") for mode in modes]
        return ["angle set", "angle", "time", *detectors, *[""] * width][:width]
    return None


def _legend(header: list[str], width: int) -> list[str] | None:
    """Names listed down the header: after `Data:` (SSRL), as `D1 = {I0}` (EPICS), or as `1) Energy` (LabVIEW)."""
    lines = [_MARKER.sub("", line).strip() for line in header]
    if lines[-width - 1 :][:1] == ["Data:"] and len(lines) > width:
        return lines[-width:]
    if len(braced := re.findall(r"^[PD]\d+ = \{(.*)\}", "\n".join(lines), re.MULTILINE)) == width:
        return braced
    numbered = {int(word or bracket): name for line in lines for word, bracket, name in _LISTED.findall(line[:500])}
    if sorted(numbered) == list(range(1, width + 1)):
        return [numbered[number] for number in sorted(numbered)]
    return None


def _label_line(table: Table, unnamed: list[Column], steady: np.ndarray) -> list[str] | None:
    """The nearest line with a name for each column. One that calls a steady column the energy comes first."""
    header = table.header
    if header and re.match(r"#\s*XDI/", header[0]):
        # What stands above XDI's line of dashes is the user's comment, however many words it has.
        ends = [place for place, line in enumerate(header) if re.match(r"#\s*---", line)]
        header = header[ends[-1] + 1 :] if ends else header
    readings = [_cells(line, table, len(unnamed)) for line in reversed(header[-_NEAR:])]
    candidates = []
    for distance, cells in enumerate(readings):
        below = readings[distance - 1] if distance else None
        if cells and below and _are_units(below):
            cells = [
                f"{name} ({unit.strip('()[]')})" if unit else name for name, unit in zip(cells, below, strict=True)
            ]
        if cells and not _are_units(cells):
            candidates.append((distance, cells))
    for _, names in candidates:
        columns = _named(unnamed, names)
        if any(
            runs and (one.is_energy or one.is_angle or one.key == "k")
            for one, runs in zip(columns, steady, strict=True)
        ):
            return names
    nearest = [names for distance, names in candidates if distance < 3]
    return nearest[0] if nearest else next(filter(None, readings[:1]), None)


def _cells(line: str, table: Table, width: int) -> list[str] | None:
    """The line as `width` names, by whichever separator gives that many: often not that of the numbers."""
    line = _MARKER.sub("", line)
    written = len(table.rows[0].cells)  # with any columns of text, or empty ones, after the numbers
    for cells in (
        split_cells(line, table.separator),
        split_cells(line.strip(), "\t"),
        re.split(r"\s{2,}|\t|(?<=\*) ", line.strip()),
        _with_units(line.split()),
        split_cells(line, ","),
    ):
        fits = len(cells) == written or (len(cells) >= width and not any(cells[width:]))
        if fits and any(re.search(r"[^\W\d_]", cell) and not is_number(cell) for cell in cells[:width]):
            return cells[:width]
    return None


def _are_units(cells: list[str]) -> bool:
    """Whether this is a row such as `keV, counts, V`."""
    return any(_UNIT.fullmatch(cell) and _ABSCISSA_UNIT.fullmatch(cell.strip("()[]/ ")) for cell in cells)


def _with_units(words: list[str]) -> list[str]:
    """Joins `Energy (eV)` into one name."""
    names: list[str] = []
    for word in words:
        if names and _UNIT.fullmatch(word):
            names[-1] += f" {word}"
        else:
            names.append(word)
    return names

"""Which columns of a table are the energy and the spectrum."""

import re

import numpy as np

from alxas.errors import AlxasError
from alxas.spectra.columns import Columns

_HC = 12398.42  # eV Å

_ENERGY = re.compile(r"(photon|mono)?(energy|e|pe|en|omega|hv|hν)(k?ev)?")
_SIGNALS = [
    r"(norm(ali[sz]ed)?(mu|xmu|abs\w*|intensity)?|(mu|xmu)norm|normtrans|normfluor)", r"flat", r"oscstr\w*",
    r"(x?mu|[µμ])(e|t|x|d|trans|fluor)?", r"(abs|absorption|absorbance|xanes|xas|nexafs|intensity|signal|ifi[0o])",
]  # fmt: skip
"""Names of a finished spectrum, the most wanted first."""
_INCIDENT = r"i[0o]|monitor"
_TRANSMITTED = r"it|i1|itrans"
_YIELD = r"if|ifluor|iff"


def absorption(table: Columns, column: str | None, source: str) -> tuple[np.ndarray, np.ndarray, str]:
    table = _with_known_names(table)
    energy, energy_column, energy_taken = _energy(table, source)
    mu, taken = _asked(table, column, source) if column else _signal(table, energy_column, source)
    return energy, mu, f"{taken} against {energy_taken}"


def _with_known_names(table: Columns) -> Columns:
    """Formats whose columns are fixed, whatever their header says."""
    header = "\n".join(table.header)
    width = table.values.shape[1]
    if re.search(r"omega\s+e\s+k\s+mu\s+mu0", header) and width == 6:
        return Columns(table.header, ["omega", "e_relative", "k", "mu", "mu0", "chi"], table.values)
    if re.match(r"\s*9809\s", header) and width >= 5:
        names = ["angle set", "angle", "time", "I0", "It" if "Transmission" in header else "If"]
        return Columns(table.header, names + [""] * (width - 5), table.values)
    return table


def _key(name: str) -> str:
    return re.sub(r"[(\[][^)\]]*[)\]]|/(?!\s*i[0o]).*|[\W_]+", "", name.lower())


def _matching(table: Columns, pattern: str | re.Pattern[str]) -> list[int]:
    return [index for index, name in enumerate(table.names or []) if re.fullmatch(pattern, _key(name))]


def _filled(table: Columns) -> list[int]:
    return np.flatnonzero(np.isfinite(table.values).any(axis=0)).tolist()


def _title(table: Columns, index: int) -> str:
    return f"column {index + 1}" + (f" ({table.names[index]})" if table.names and table.names[index] else "")


def _energy(table: Columns, source: str) -> tuple[np.ndarray, int, str]:
    header = "\n".join(table.header)
    if not (named := _matching(table, _ENERGY)) and (
        angles := _matching(table, r"(mono)?(angle|theta|bragg)(deg\w*)?")
    ):
        if not (spacing := re.search(r"(?:\bD\s*=|d_spacing:)\s*([\d.]+)", header)):
            raise AlxasError(f"{source} gives a monochromator angle but no d spacing. Convert the angle to eV.")
        energy = _HC / (2 * float(spacing[1]) * np.sin(np.radians(table.values[:, angles[0]])))
        return energy, angles[0], f"the energy of the angle in {_title(table, angles[0])}"
    row_numbers = (
        table.values.shape[1] > 2 and table.values[0, 0] in (0, 1) and (np.diff(table.values[:, 0]) == 1).all()
    )
    index = named[0] if named else _filled(table)[int(row_numbers)]
    energy = table.values[:, index]
    steps = np.sign(np.diff(energy[np.isfinite(energy)]))
    if not named and min((steps > 0).mean(), (steps < 0).mean()) > 0.05:
        raise AlxasError(
            f"{source}: {_title(table, index)} does not run like an energy. Name the energy column `energy`."
        )
    in_kev = "kev" in (table.names or [""] * (index + 1))[index].lower() or re.search(
        r"column\.\d+:\s*energy\s+kev", header, re.I
    )
    return energy * (1000 if in_kev else 1), index, _title(table, index) + (", from keV" if in_kev else "")


def _signal(table: Columns, energy_column: int, source: str) -> tuple[np.ndarray, str]:
    numbered = {0} if energy_column == 1 and not _key((table.names or [""])[0]).strip("index") else set()
    others = [index for index in _filled(table) if index not in {energy_column, *numbered}]
    if not others:
        raise AlxasError(f"{source} has energies but no column of intensities.")
    found = others if len(others) == 1 else next(filter(None, (_matching(table, name) for name in _SIGNALS)), [])
    if len(found) == 1:
        return table.values[:, found[0]], _title(table, found[0])
    incident, transmitted, emitted = (_matching(table, name) for name in (_INCIDENT, _TRANSMITTED, _YIELD))
    if not found and len(incident) == 1 and len(transmitted + emitted) == 1:
        formula = (
            f"ln({incident[0] + 1}/{transmitted[0] + 1})" if transmitted else f"{emitted[0] + 1}/{incident[0] + 1}"
        )
        return _asked(table, formula, source)
    listed = ", ".join(_title(table, index) for index in others)
    raise AlxasError(
        f"{source}: which is the spectrum? Give --column a name, a number, A/B or ln(A/B). There are: {listed}."
    )


def _asked(table: Columns, formula: str, source: str) -> tuple[np.ndarray, str]:
    def index(word: str) -> int | None:
        names = [name.lower() for name in table.names or []]
        if word.strip().isdecimal() and 1 <= int(word) <= table.values.shape[1]:
            return int(word) - 1
        return next((place for place, name in enumerate(names) if word.strip().lower() in (name, _key(name))), None)

    if (single := index(formula)) is not None:
        return table.values[:, single], _title(table, single)
    logarithm = re.fullmatch(r"\s*(?:ln|log)\((.*)\)\s*", formula, re.IGNORECASE)
    above, _, below = (logarithm[1] if logarithm else formula).partition("/")
    if not below or (top := index(above)) is None or (bottom := index(below)) is None:
        listed = ", ".join(_title(table, place) for place in range(table.values.shape[1]))
        raise AlxasError(f"{source} has no column {formula!r}. It has: {listed}.")
    with np.errstate(all="ignore"):
        ratio = table.values[:, top] / table.values[:, bottom]
        words = f"{_title(table, top)} / {_title(table, bottom)}"
        return (np.log(ratio), f"ln of {words}") if logarithm else (ratio, words)

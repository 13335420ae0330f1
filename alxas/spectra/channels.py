"""μ from a table's columns: as the user's formula has it, or from the detectors that the header identifies."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from alxas.errors import AlxasError
from alxas.spectra.abscissa import counts_rows
from alxas.spectra.columns import FEWEST_ROWS
from alxas.spectra.headers import Column
from alxas.spectra.rises import Rise, main_rise

_MU = r"(x?mu|[µμ])"
_FINISHED = (
    rf"norm(ali[sz]ed)?({_MU}|abs\w*|intensity)?|{_MU}norm",
    r"flat",
    r"oscstr\w*",
    rf"{_MU}[etxd]?",
    r"abs|absorption|absorbance|xanes|xas|nexafs|intensity|signal",
)
"""Names of a finished spectrum, the most wanted first."""
_FINISHED_TRANSMISSION = rf"normtrans|{_MU}trans\w*"
_FINISHED_YIELD = rf"normfluor?|{_MU}(f|fluo\w*|tey)|ifi[0o]"
_INCIDENT = r"i[0o]|izero|mon(itor)?"
_TRANSMITTED = r"it|i1|itrans\w*"
_YIELD = r"iff?|ifch|i?fluo(r|rescence)?|[tp][ef]y|iey|pips|lytle|sca|fla|[a-z]{1,2}[kl][ab](mca|sum\w*)?"
"""Detectors of fluorescence or electrons, without the numbers of their elements: `If`, `SCA1.3`, `Mn_Ka_mca2`."""
_THIN = 0.1  # an edge step in transmission below which the sample counts as dilute
_MOST_LISTED = 30
_HOW = "Give --column a name, a number, A/B, (A+B)/C or ln(A/B)"


@dataclass(frozen=True)
class Signal:
    mu: np.ndarray
    words: str


def asked_signal(columns: list[Column], formula: str) -> Signal:
    """`formula` is a sum of columns, a ratio of two sums, or the `ln` of one. A column is a name or a number."""
    if single := _column(columns, formula):
        return _sum([single])
    logarithm = re.fullmatch(r"\s*(?:ln|log)\s*\((.*)\)\s*", formula, re.I)
    sums = []
    for side in (logarithm[1] if logarithm else formula).split("/", 1):
        names = [side] if _column(columns, side) else side.strip().removeprefix("(").removesuffix(")").split("+")
        terms = [column for name in names if (column := _column(columns, name))]
        if len(terms) < len(names):
            raise AlxasError(f"it has no column {formula!r}. It has: {_listed(columns)}.")
        sums.append(_sum(terms))
    signal = _ratio(*sums) if len(sums) == 2 else sums[0]
    return _logarithm(signal) if logarithm else signal


def identified_signal(columns: list[Column], abscissa: Column, energy: np.ndarray) -> Signal:
    """The spectrum that the names identify. One that is formed from detectors must show an edge."""
    others = [
        column
        for column in columns
        if column.number != abscissa.number and np.isfinite(column.values).any() and not counts_rows(column)
    ]
    if not others:
        raise AlxasError("it has energies but no column of intensities.")
    finished = next(filter(None, (_called(others, name) for name in _FINISHED)), [])
    if not finished and any(re.fullmatch(r"(k\d?)?chi[ek]?\d?", column.key) for column in others[:2]):
        raise AlxasError("it holds χ, not μ(E). Give the scan from which it was made.")
    if len(others) == 1 or len(finished) == 1:
        return _sum(finished or others)
    transmission, yields = _transmission(others), _yields(others)
    signals = [transmission, *yields] if transmission else yields
    if finished or not signals:
        raise AlxasError(f"which is the spectrum? {_HOW}. There are: {_listed(others)}.")
    if len(signals) == 1 and _called(others, f"{_FINISHED_TRANSMISSION}|{_FINISHED_YIELD}"):
        return signals[0]
    rising = [(signal, rise) for signal in signals if (rise := _rise(energy, signal))]
    if not rising:
        tried = " or in ".join(signal.words for signal in signals)
        raise AlxasError(f"no edge rises in {tried}. {_HOW}. There are: {_listed(others)}.")
    clearest = max(rising, key=lambda pair: pair[1].clarity)[0]
    if len(rising) == 1 or clearest is transmission:
        return clearest
    # Fluorescence is the better measure of a dilute sample, but in a thick one self-absorption damps it.
    if len(rising) == 2 and rising[0][0] is transmission and rising[0][1].height < _THIN:
        return clearest
    raise AlxasError(f"an edge shows in {' and in '.join(signal.words for signal, _ in rising)}. {_HOW}.")


def _rise(energy: np.ndarray, signal: Signal) -> Rise | None:
    usable = np.isfinite(energy) & np.isfinite(signal.mu)
    rising, rows = np.unique(energy[usable], return_index=True)
    if len(rising) < max(FEWEST_ROWS, 0.1 * len(energy)):
        return None
    rise = main_rise(rising, signal.mu[usable][rows])
    return rise if rise and rise.height > 0 else None


def _transmission(columns: list[Column]) -> Signal | None:
    if finished := _called(columns, _FINISHED_TRANSMISSION):
        return _sum([max(finished, key=lambda column: column.key.startswith("norm"))])
    incident, transmitted = _detector(columns, _INCIDENT), _detector(columns, _TRANSMITTED)
    return _logarithm(_ratio(incident, transmitted)) if incident and transmitted else None


def _yields(columns: list[Column]) -> list[Signal]:
    """One signal for each detector or emission line: the sum of its elements, over I0."""
    if finished := _called(columns, _FINISHED_YIELD):
        normalised = [column for column in finished if column.key.startswith("norm")]
        return [_sum([column]) for column in normalised or finished]
    if not (incident := _detector(columns, _INCIDENT)):
        return []
    detectors = defaultdict(list)
    for column in columns:
        if re.fullmatch(_YIELD, letters := re.sub(r"\d", "", column.key)):
            # SCA2.5 is the second energy window of the fifth element.
            window = re.match(r"sca\d+(?=[._]\d)", column.name.lower())
            detectors[window[0] if window else letters].append(column)
    return [_ratio(_live_sum(elements, columns), incident) for elements in detectors.values()]


def _live_sum(elements: list[Column], columns: list[Column]) -> Signal:
    """The sum of a detector's elements, corrected for dead time where the table has the means for each."""
    factors, arriving, counted = (
        np.array([column.values for column in _called(columns, rf"({name})(mca)?\d*")])
        for name in ("dtfactor", "icr|iffast", "ocr|ifslow")
    )
    if len(arriving) == len(counted) == len(elements):
        factors = np.divide(arriving, counted, out=np.ones_like(arriving), where=counted > 0)
    raw = _sum(elements)
    if len(factors) != len(elements):
        return raw
    counts = np.array([element.values for element in elements])
    return Signal((factors * counts).sum(axis=0), f"{raw.words} corrected for dead time")


def _detector(columns: list[Column], pattern: str) -> Signal | None:
    """The one column of this name or, failing that, the one whose name starts with it, as `I0-32` does."""
    starting = [column for column in columns if re.match(rf"(\d+_)?({pattern})[ _.-]", column.name, re.I)]
    found = _called(columns, pattern) or starting
    return _sum(found) if len(found) == 1 else None


def _called(columns: list[Column], pattern: str) -> list[Column]:
    return [column for column in columns if re.fullmatch(pattern, column.key)]


def _column(columns: list[Column], word: str) -> Column | None:
    """By its whole name, by its number, or by its name without the unit."""
    word = word.strip().lower()
    if re.fullmatch(r"\$?\d{1,6}", word) and 1 <= int(word.lstrip("$")) <= len(columns):
        return columns[int(word.lstrip("$")) - 1]
    found = [column for column in columns if word and word == column.name.lower()] or [
        column for column in columns if word and word in (column.key, column.name.lower().partition(" (")[0])
    ]
    if len(found) > 1:
        raise AlxasError(f"{word!r} is the name of {_listed(found)}. Give --column its number.")
    return found[0] if found else None


def _sum(columns: list[Column]) -> Signal:
    numbers = "+".join(str(column.number) for column in columns)
    words = str(columns[0]) if len(columns) == 1 else f"columns {numbers} ({columns[0].name or 'summed'} …)"
    return Signal(np.sum([column.values for column in columns], axis=0), words)


def _ratio(above: Signal, below: Signal) -> Signal:
    with np.errstate(all="ignore"):
        return Signal(above.mu / below.mu, f"{above.words} / {below.words}")


def _logarithm(signal: Signal) -> Signal:
    with np.errstate(all="ignore"):
        return Signal(np.log(signal.mu), f"ln of {signal.words}")


def _listed(columns: list[Column]) -> str:
    return ", ".join(map(str, columns[:_MOST_LISTED])) + (", …" if len(columns) > _MOST_LISTED else "")

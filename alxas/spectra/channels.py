"""μ from a table's columns: as the user's formula has it, or from the detectors that the header identifies."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from alxas.errors import AlxasError, listed
from alxas.spectra.abscissa import counts_rows
from alxas.spectra.columns import FEWEST_ROWS
from alxas.spectra.headers import Column
from alxas.spectra.rises import Rise, edge_width, main_rise

_MU = r"(x?mu|[µμ])"
_FINISHED = (
    rf"norm(ali[sz]ed)?({_MU}|abs\w*|intensity)?|{_MU}norm",
    r"flat",
    r"oscstr\w*",
    rf"{_MU}[etxd]?",
    r"abs|absorption|absorbance|xanes|xas|nexafs|intensity|signal",
)
"""Names of a finished spectrum, the most wanted first."""
_FINISHED_TRANSMISSION = rf"normtrans|{_MU}trans\w*|(ln|log)i[0o]i[t1]"
_FINISHED_YIELD = rf"normfluor?|{_MU}(f|fluo\w*|tey)|(if|ff)i[0o]"
_CHI = r"(k\d?)?chi[ek]?\d?"
_INCIDENT = r"i[0o]|izero|mon(itor)?"
_TRANSMITTED = r"it|i1|itrans\w*"
_YIELD = r"iff?|ff|ifch|i?fluo(r|rescence)?|[tp][ef]y|iey|pips|lytle|sca|fla|[a-z]+[kl][ab](mca|sum\w*)?"
"""Detectors of fluorescence or electrons, without the numbers of their elements: `If`, `SCA1.3`, `Mn_Ka_mca2`."""
_THIN = 0.1  # an edge step in transmission below which the sample counts as dilute
_HOW = "Give --column a name, a number, A/B, (A+B)/C or ln(A/B)"


@dataclass(frozen=True)
class Signal:
    mu: np.ndarray
    words: str
    is_finished: bool = False
    """Whether the file itself calls it μ."""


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
            raise AlxasError(f"it has no column {formula!r}. It has: {listed(columns)}.")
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
    if len(finished) == 1 or (len(others) == 1 and not _called(others, f"{_CHI}|{_INCIDENT}")):
        return _sum(finished or others)
    transmission, yields = _transmission(others), _yields(others)
    signals = [transmission, *yields] if transmission else yields
    if not finished and not signals and _called(others, _CHI):
        raise AlxasError("it holds χ, not μ(E). Give the scan from which it was made.")
    if finished or not signals:
        raise AlxasError(f"which is the spectrum? {_HOW}. There are: {listed(others)}.")
    if len(signals) == 1 and signals[0].is_finished:
        return signals[0]
    rising = [(signal, rise) for signal in signals if (rise := _rise(energy, signal))]
    if not rising:
        tried = " or in ".join(signal.words for signal in signals)
        raise AlxasError(f"no edge rises in {tried}. {_HOW}. There are: {listed(others)}.")
    if len(rising) == 1:
        signal, rise = rising[0]
        is_dilute = signal is transmission and rise.height < _THIN
        if is_dilute and (clearer := _clearer_than(rise, others, energy)):
            raise AlxasError(f"the edge is faint in {signal.words}, and clearer in {listed(clearer)}. {_HOW}.")
        return signal
    if rising[0][0] is transmission and (better := _better_mode(*rising)):
        return better
    raise AlxasError(f"an edge shows in {' and in '.join(signal.words for signal, _ in rising)}. {_HOW}.")


def _clearer_than(rise: Rise, columns: list[Column], energy: np.ndarray) -> list[Column]:
    """Columns that their names do not identify, but that may be the detector of a scan in fluorescence."""
    unknown = [column for column in columns if not re.search(rf"ref|^{_MU}|^ln", column.key)]
    rises = [_rise(energy, _sum([column])) for column in unknown]
    return [column for column, own in zip(unknown, rises, strict=True) if own and own.clarity > rise.clarity]


def _better_mode(transmission: tuple[Signal, Rise], *yields: tuple[Signal, Rise]) -> Signal | None:
    """Where both modes show an edge: transmission, which self-absorption does not damp, unless the sample is dilute."""
    signal, rise = transmission
    clearest, other = max(yields, key=lambda pair: pair[1].clarity)
    if rise.height < _THIN and other.clarity > rise.clarity:
        return clearest if len(yields) == 1 else None
    # An edge in another place may be that of a foil behind the sample.
    same_edge = abs(rise.position - other.position) < edge_width(rise.position)
    return signal if signal.is_finished or (same_edge and rise.clarity >= other.clarity) else None


def _rise(energy: np.ndarray, signal: Signal) -> Rise | None:
    usable = np.isfinite(energy) & np.isfinite(signal.mu)
    rising, rows = np.unique(energy[usable], return_index=True)
    if len(rising) < max(FEWEST_ROWS, 0.1 * len(energy)):
        return None
    rise = main_rise(rising, signal.mu[usable][rows])
    return rise if rise and rise.height > 0 else None


def _transmission(columns: list[Column]) -> Signal | None:
    if finished := _called(columns, _FINISHED_TRANSMISSION):
        best = max(finished, key=lambda column: column.key.startswith("norm"))
        return Signal(best.values, str(best), is_finished=True)
    incident, transmitted = _detector(columns, _INCIDENT), _detector(columns, _TRANSMITTED)
    return _logarithm(_ratio(incident, transmitted)) if incident and transmitted else None


def _yields(columns: list[Column]) -> list[Signal]:
    """One signal for each detector or emission line: the sum of its elements, over I0."""
    if finished := _called(columns, _FINISHED_YIELD):
        normalised = [column for column in finished if column.key.startswith("norm")]
        return [Signal(column.values, str(column), is_finished=True) for column in normalised or finished]
    if not (incident := _detector(columns, _INCIDENT)):
        return []
    detectors = defaultdict(list)
    for column in columns:
        if re.fullmatch(_YIELD, letters := re.sub(r"\d", "", column.key)):
            # SCA2.5 is the second energy window of the fifth element.
            window = re.match(r"sca\d+(?=[._]\d)", column.name.lower())
            detectors[window[0] if window else letters].append(column)
    summed = [elements for letters, elements in detectors.items() if "sum" in letters]
    return [_ratio(_live_sum(elements, columns), incident) for elements in summed or detectors.values()]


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
        raise AlxasError(f"{word!r} is the name of {listed(found)}. Give --column its number.")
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

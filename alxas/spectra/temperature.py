"""The sample's temperature, where a header states it beyond doubt."""

import re
from collections.abc import Iterable

ROOM_TEMPERATURE = 295.0  # K
_ZERO_CELSIUS = 273.15  # K
_WARMEST_UNEXPLAINED = 305.0  # K. A hotter figure beside a sample's name is as likely to be how it was made.

_FIELD = re.compile(
    r"\W*(?:sample[ ._]?)?(?:temp(?:erature)?\.?|(?-i:T))\s*(?:[(\[](?P<unit>[^)\]]*)[)\]])?\s*[:=,;\t](?P<value>.*)",
    re.I,
)
_QUANTITY = re.compile(r"[~\s]*(-?\d+(?:[.,]\d+)?)\s*(?:°|deg(?:rees?)?\.?)?\s*(k|kelvin|c|celsius)", re.I)
_ROOM = re.compile(r"\broom[ _-]?temp|\bambient temp|(?-i:(?<![^\W_])RT(?![^\W_]))", re.I)
_KELVIN = re.compile(r"(?<![^\s_,(])(\d+(?:\.\d+)?) ?K(?![^\s_,;).])(?!\s*(?i:edge|alpha|shell))")
_OTHER_FIELD = re.compile(r"\W*(?!sample\.(?:name|description))[a-z]\w*\.[\w-]+:", re.I)
_OTHER_SUBJECT = re.compile(
    r"=|mono|detector|\bref|step|region|bound|\bsrb|prep|synth|calcin|anneal|sinter|dried|treat|grown|stored|quench"
    r"|\bfrom\b|\bto\b|\bafter\b",
    re.I,
)


def stated_temperature(lines: Iterable[str]) -> float | None:
    """In kelvin: from a field such as `Sample.temperature: 25 C`, or else from words such as `Cu foil, 10K`."""
    lines = list(lines)
    fields = [field for line in lines if (field := _FIELD.match(line))]
    found = {_in_kelvin(field["value"], field["unit"] or "") for field in fields} - {None}
    if not found:
        found = {temperature for line in lines for temperature in _mentioned(line)}
    return found.pop() if len(found) == 1 else None


def _in_kelvin(value: str, unit: str) -> float | None:
    value = value.partition("||")[0].strip(' \t,;"')  # EPICS scans append the name of the process variable
    if quantity := _QUANTITY.fullmatch(value) or _QUANTITY.fullmatch(f"{value} {unit}"):
        kelvin = float(quantity[1].replace(",", ".")) + (_ZERO_CELSIUS if quantity[2][0] in "cC" else 0)
        return kelvin if kelvin > 0 else None
    return ROOM_TEMPERATURE if _ROOM.search(value) or value.lower() in ("room", "ambient", "rt") else None


def _mentioned(line: str) -> list[float]:
    if _OTHER_FIELD.match(line) or _OTHER_SUBJECT.search(line):
        return []
    kelvins = [float(number) for number in _KELVIN.findall(line)]
    plausible = [kelvin for kelvin in kelvins if 0 < kelvin <= _WARMEST_UNEXPLAINED or "measured at" in line.lower()]
    return [*plausible, ROOM_TEMPERATURE] if _ROOM.search(line) else plausible

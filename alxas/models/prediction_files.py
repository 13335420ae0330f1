"""Predictions, streamed from sites to a CSV or extended XYZ file."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from alxas.errors import AlxasError
from alxas.files import claim_file, open_binary, replacing, spreadsheet_text, suffix_of, written_behind
from alxas.models.model import Model
from alxas.models.protocol import Prediction
from alxas.structures.read import OnBadFrame, refuse
from alxas.structures.sites import Site, by_structure, in_batches, rows_by_structure
from alxas.structures.xyz import format_atoms, format_frame, format_numbers

_MOST_NAMED = 8
_CSV_COLUMNS = b"energy_eV,mu,sigma\n"


def predict_batches(
    model: Model[Any],
    sites: Iterable[Site],
    on_refused: OnBadFrame = refuse,
    *,
    per_site: bool = False,
    keep_uncertain: bool = False,
) -> Iterator[tuple[list[Site], Prediction]]:
    """Batches of structures with their prediction, in order and bounded memory. Takes sites from our readers.

    A site of which σ says that the model knows nothing is refused, unless `keep_uncertain`. Its structure goes with
    it, since the other sites' average would mislead, unless `per_site` says that none will be taken.
    """
    for batch in in_batches(sites, 16 * model.sites_at_once, first=8):
        accepted = []
        for group in by_structure(batch):
            if reason := next(filter(None, map(model.refusal, group)), None):
                on_refused(f"{group[0].origin}: {reason}")
            else:
                accepted += group
        if not accepted:
            continue
        prediction = model.predict(accepted, checked=True)
        if not keep_uncertain and not prediction.is_informative.all():
            kept = _worth_keeping(accepted, prediction, on_refused, per_site)
            accepted, prediction = list(compress(accepted, kept)), prediction[kept]
        if accepted:
            yield accepted, prediction


def _worth_keeping(sites: list[Site], prediction: Prediction, on_refused: OnBadFrame, per_site: bool) -> np.ndarray:
    """A mask over the sites. `on_refused` is told of the others, once for each structure."""
    kept = prediction.is_informative
    for rows, group in rows_by_structure(sites):
        if not kept[rows].all():
            on_refused(_why_unknown(group, prediction[rows]))
            kept[rows] &= per_site
    return kept


def _why_unknown(sites: list[Site], prediction: Prediction) -> str:
    rows = np.flatnonzero(~prediction.is_informative)
    atoms = ", ".join(str(sites[row].index) for row in rows[:_MOST_NAMED]) + ", …" * (len(rows) > _MOST_NAMED)
    worst = rows[prediction.uncertainty[rows].argmax()]
    origin = sites[0].origin
    source = origin.rpartition(", frame ")[0] or "FILE"
    return (
        f"{origin}: the model knows nothing of atom{'s' * (len(rows) > 1)} {atoms}: σ is "
        f"{prediction.uncertainty[worst]:.2g}, and the spectrum's features only {prediction.feature_size[worst]:.2g}. "
        f"To compute it: alxas campaign run screening --set {shlex.quote(f'screening.structures={source}')} "
        f"--set absorber={sites[0].absorber}"
    )


class PredictionWriter:
    def __init__(self, send: Callable[[bytes], None], as_csv: bool, per_site: bool) -> None:
        self.send = send
        self.as_csv = as_csv
        self.per_site = per_site
        self.structures = 0

    def write(self, sites: Sequence[Site], prediction: Prediction, **notes: Sequence[str]) -> None:
        """The spectra of whole structures: each site's, or each structure's average. A note has one text for each."""
        groups = list(by_structure(sites))
        if not self.per_site:
            prediction = prediction.averages([len(group) for group in groups])
        if not self.structures:
            self._begin(prediction.energy, notes)
        spectra = zip(prediction.mu, prediction.sigma, *notes.values(), strict=True)
        parts = []
        for number, group in enumerate(groups, self.structures):
            atoms = group[0].atoms
            about = {"name": group[0].name, "structure": number}
            body = None if self.as_csv else format_atoms(atoms)
            for site in group if self.per_site else group[:1]:
                mu, sigma, *texts = next(spectra)
                keys = about | dict(zip(notes, texts, strict=True)) if notes else about
                keys = keys | {"absorber_index": site.index} if self.per_site else keys
                if self.as_csv:
                    parts.append(self._csv_rows(keys.values(), mu, sigma))
                else:
                    info = {**keys, "xanes_energy": self._energy, "xanes_mu": mu, "xanes_sigma": sigma}
                    parts.append(format_frame(atoms, info, body))
        self.send(b"".join(parts))
        self.structures += len(groups)

    def _begin(self, energy: np.ndarray, notes: Iterable[str]) -> None:
        self._energy = format_numbers(energy.round(6))
        self._row_ends = [b"", *(one + b",%s\n" for one in self._energy.split())]
        if self.as_csv:
            keys = ["name", "structure", *notes, *["absorber_index"] * self.per_site, ""]
            self.send(",".join(keys).encode() + _CSV_COLUMNS)

    def _csv_rows(self, keys: Iterable[object], mu: np.ndarray, sigma: np.ndarray) -> bytes:
        cells = ['"' + spreadsheet_text(key).replace('"', '""') + '"' if isinstance(key, str) else key for key in keys]
        start = "".join([f"{cell}," for cell in cells]).replace("%", "%%").encode()
        pairs = orjson.dumps(np.column_stack([mu, sigma]), option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].split(b"],[")
        return start.join(self._row_ends) % tuple(pairs)


@contextmanager
def prediction_file(path: str | Path, per_site: bool = False) -> Iterator[PredictionWriter]:
    """The file appears only once it is whole."""
    path = Path(path)
    suffix = suffix_of(path)
    if suffix not in (".csv", ".extxyz", ".xyz"):
        raise AlxasError(f"{path}: predictions are written to a .csv or an .extxyz file.")
    claim_file(path, _CSV_COLUMNS if suffix == ".csv" else b"xanes_sigma=", "predictions")
    with replacing(path) as draft, open_binary(draft, "wb") as file, written_behind(file) as send:
        yield PredictionWriter(send, suffix == ".csv", per_site)

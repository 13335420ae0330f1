"""Predictions, streamed from sites to a CSV or extended XYZ file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from alxas.errors import AlxasError
from alxas.files import claim_file, open_binary, replacing, spreadsheet_text, suffix_of, written_behind
from alxas.models.model import Model
from alxas.models.protocol import Prediction
from alxas.structures.read import OnBadFrame, refuse
from alxas.structures.sites import Site, by_structure, in_batches
from alxas.structures.xyz import format_atoms, format_frame, format_numbers

_CSV_COLUMNS = b"energy_eV,mu,sigma\n"


def predict_batches(
    model: Model[Any], sites: Iterable[Site], on_refused: OnBadFrame = refuse
) -> Iterator[tuple[list[Site], Prediction]]:
    """Batches of whole structures with their prediction, in order and bounded memory. Takes sites from our readers."""
    for batch in in_batches(sites, 16 * model.sites_at_once):
        accepted = []
        for group in by_structure(batch):
            if reason := next(filter(None, map(model.refusal, group)), None):
                on_refused(f"{group[0].atoms.info.get('origin', group[0].name)}: {reason}")
            else:
                accepted += group
        if accepted:
            yield accepted, model.predict(accepted, checked=True)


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

"""Predictions, streamed from sites to a CSV or extended XYZ file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from alxas.errors import AlxasError
from alxas.files import claim_file, open_binary, replacing, spreadsheet_text
from alxas.structures.read import OnBadFrame
from alxas.structures.sites import Site, by_structure, in_batches
from alxas.structures.xyz import format_atoms, format_frame, format_numbers
from alxas.surrogate.model import Model
from alxas.surrogate.protocol import Prediction

_CSV_COLUMNS = b"energy_eV,mu,sigma\n"


def predict_structures(
    model: Model[Any], sites: Iterable[Site], on_refused: OnBadFrame
) -> Iterator[tuple[list[Site], Prediction]]:
    """Each structure's sites with their prediction, in order and in bounded memory. Takes sites from our readers."""
    for batch in in_batches(sites, 8 * model.sites_at_once):
        accepted = []
        for group in by_structure(batch):
            if reason := next(filter(None, map(model.refusal, group)), None):
                on_refused(f"{group[0].atoms.info.get('origin', group[0].name)}: {reason}")
            else:
                accepted.append(group)
        if accepted:
            prediction, end = model.predict([site for group in accepted for site in group], checked=True), 0
            for group in accepted:
                yield group, prediction[end : (end := end + len(group))]


class PredictionWriter:
    def __init__(self, file: IO[bytes], as_csv: bool, per_site: bool) -> None:
        self.file, self.as_csv, self.per_site, self.structures = file, as_csv, per_site, 0
        self._energy = b""

    def write(
        self, sites: Sequence[Site], prediction: Prediction, notes: Mapping[str, str | list[str]] | None = None
    ) -> None:
        """One structure: each of its sites, or their average. A note is text, or a list with one per site."""
        about: dict[str, object] = {"name": sites[0].name, "structure": self.structures, **(notes or {})}
        if self.per_site:
            spectra = []
            for row, site in enumerate(sites):
                own = {key: note[row] for key, note in about.items() if isinstance(note, list)}
                spectra.append(
                    (about | own | {"absorber_index": site.index}, prediction.mu[row], prediction.sigma[row])
                )
        else:
            spectra = [(about, *prediction.average())]
        if not self.structures:
            self._energy = format_numbers(prediction.energy.round(6))
            if self.as_csv:
                self.file.write(",".join([*spectra[0][0], ""]).encode() + _CSV_COLUMNS)
        body = None if self.as_csv else format_atoms(sites[0].atoms)
        for keys, mu, sigma in spectra:
            if self.as_csv:
                self.file.write(_csv_rows(keys.values(), np.array([prediction.energy, mu, sigma]).T))
            else:
                info = keys | {"xanes_energy": self._energy, "xanes_mu": mu, "xanes_sigma": sigma}
                self.file.write(format_frame(sites[0].atoms, info, body))
        self.structures += 1


@contextmanager
def prediction_file(path: Path, per_site: bool) -> Iterator[PredictionWriter]:
    """The file appears only once it is whole."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in (".csv", ".extxyz", ".xyz"):
        raise AlxasError(f"{path}: predictions are written to a .csv or an .extxyz file.")
    claim_file(path, _CSV_COLUMNS if suffix == ".csv" else b"xanes_sigma=", "predictions")
    with replacing(path) as draft, open_binary(draft, "wb") as file:
        yield PredictionWriter(file, suffix == ".csv", per_site)


def _csv_rows(keys: Iterable[object], values: np.ndarray) -> bytes:
    cells = ['"' + spreadsheet_text(key).replace('"', '""') + '"' if isinstance(key, str) else str(key) for key in keys]
    start = ",".join([*cells, ""]).encode()
    rows = orjson.dumps(np.ascontiguousarray(values).round(6), option=orjson.OPT_SERIALIZE_NUMPY)[2:-2]
    return start + rows.replace(b"],[", b"\n" + start) + b"\n"

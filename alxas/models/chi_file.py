"""The file of `alxas predict --chi`: k, and a column for each structure or site."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from alxas.files import claim_file, open_binary, replacing
from alxas.models.exafs import ChiModel, chi_refusal
from alxas.models.model import Model
from alxas.spectra.write import format_xdi
from alxas.structures.read import OnBadFrame
from alxas.structures.sites import Site, by_structure

_AT_REST = "The atoms are at rest: there is no Debye-Waller factor."


class ChiFile:
    def __init__(self, path: Path, model: Model[Any], per_site: bool) -> None:
        self.path = path
        self.model = model
        self.chi_model = ChiModel.of(model)
        self.per_site = per_site
        self._structures = 0
        self._columns: dict[str, np.ndarray] = {}
        self._legend: list[str] = []
        claim_file(path, b"# Column.1: k\n# Column.2: chi_", "a predicted χ(k)")
        path.parent.mkdir(parents=True, exist_ok=True)

    def accepted(self, sites: Iterable[Site], on_refused: OnBadFrame) -> Iterator[Site]:
        """Those of the structures whose χ(k) can be given."""
        for group in by_structure(sites):
            if reason := chi_refusal(self.model, self.chi_model, group):
                on_refused(f"{group[0].origin}: {reason}")
            else:
                yield from group

    def add(self, sites: Sequence[Site]) -> None:
        """Whole structures. They are numbered from 0, as in the file of their spectra."""
        for group in by_structure(sites):
            name = f"chi_{self._structures}"
            curves = self.chi_model.of_sites(group)
            if self.per_site:
                self._columns |= {f"{name}_{site.index}": curve for site, curve in zip(group, curves, strict=True)}
            else:
                self._columns[name] = curves.mean(axis=0)
            self._legend.append(f"{name} is {group[0].name!a}, with {len(group)} site{'s' * (len(group) > 1)}.")
            self._structures += 1

    def write(self) -> None:
        model = self.chi_model
        notes = [_AT_REST, *model.notes(), *self._legend]
        with replacing(self.path) as draft, open_binary(draft, "wb") as file:
            file.write(format_xdi(model.absorber, model.edge, {"k": model.k} | self._columns, notes).encode())

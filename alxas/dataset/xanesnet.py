"""XANESNET's layout: a folder of XYZ files beside one of spectra, paired by name, with the absorber first."""

from collections.abc import Iterator
from pathlib import Path

from alxas.dataset.labels import UNSTATED, Label
from alxas.errors import AlxasError
from alxas.spectra.measured import read_spectrum
from alxas.structures.read import OnBadFrame, read_structures, refuse
from alxas.structures.sites import Site


def read_paired_folders(root: Path, on_bad: OnBadFrame = refuse) -> Iterator[Label]:
    """The labels of every `xyz*` folder under `root` and its `xanes*` twin."""
    for structures in sorted(folder for folder in root.rglob("xyz*") if folder.is_dir()):
        spectra = structures.with_name(structures.name.replace("xyz", "xanes", 1))
        if not spectra.is_dir():
            continue
        geometries, curves = ({path.stem: path for path in folder.glob("[!.]*")} for folder in (structures, spectra))
        for name in sorted(geometries.keys() ^ curves.keys()):
            on_bad(
                f"{(geometries | curves)[name]}: it has no partner in {spectra if name in geometries else structures}."
            )
        for name in sorted(geometries.keys() & curves.keys()):
            try:
                spectrum = read_spectrum(curves[name])
                atoms = next(read_structures(geometries[name], as_is=True))
            except AlxasError as error:
                on_bad(str(error))
            else:
                yield Label(Site(atoms, 0), UNSTATED, spectrum.energy, spectrum.mu, runs=0)

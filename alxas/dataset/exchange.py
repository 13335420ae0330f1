"""Labelled extended XYZ: one frame per absorbing site, with its spectrum on the comment line."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import pybase64
from ase import Atoms

from alxas.dataset.curves import Curves
from alxas.dataset.labels import UNSTATED, Label, Theory, of_one_theory, spectrum_fault
from alxas.dataset.store import Store
from alxas.errors import AlxasError
from alxas.files import claim_file, open_binary, replacing, suffix_of
from alxas.structures.read import OnBadFrame, read_structures, refuse
from alxas.structures.sites import Site, element
from alxas.structures.xyz import format_frame, numbers_in

FORMAT_VERSION = 2


def read_labels(
    path: str | Path,
    absorber: str | None = None,
    theory_id: str | None = None,
    on_bad: OnBadFrame = refuse,
    theory_of: str | None = None,
) -> list[Label]:
    """The labels of a store or a labelled extended XYZ file: of one absorber, or all; of one theory always.

    With `theory_of`, they are the labels of all absorbers by the theory of that one's.
    """
    deciding = element(named) if (named := theory_of or absorber) else None
    labels = [label for label in stream_labels(Path(path), on_bad) if not absorber or label.site.absorber == deciding]
    if not (own := [label for label in labels if deciding in (None, label.site.absorber)]):
        raise AlxasError(f"{path} holds no {deciding or 'usable'} labels. `alxas data info` lists what it has.")
    theory = of_one_theory(own, theory_id)[0].theory
    return [label for label in labels if label.theory == theory]


def writable_store(path: Path) -> Store:
    if not is_store(path):
        raise AlxasError(f"{path}: labels are added to a store, such as labels.sqlite. `alxas data export` writes XYZ.")
    return Store(path)


@contextmanager
def as_store(path: Path) -> Iterator[Store]:
    """The store, or a temporary one with the file's labels."""
    with Store(path, read_only=True) if is_store(path) else Store(":memory:") as store:
        if not is_store(path):
            store.add(stream_labels(path))
        yield store


def is_store(path: Path) -> bool:
    return not suffix_of(path).endswith("xyz")


def stream_labels(path: Path, on_bad: OnBadFrame = refuse) -> Iterator[Label]:
    if is_store(path):
        with Store(path, read_only=True) as store:
            yield from store.labels()
        return
    renamed = None
    for version, label in _versions_and_labels(path, on_bad):
        if version == 1 and renamed is None:
            renamed = _outdated_in(path)
        if version == 1 and renamed and label.theory in renamed:
            label = replace(label, theory=renamed[label.theory])
        yield label


def _outdated_in(path: Path) -> dict[Theory, Theory]:
    from alxas.dataset.earlier_rule import outdated_theories  # which takes long to import

    frames = _versions_and_labels(path, on_bad=lambda _: None)
    return outdated_theories(label for version, label in frames if version == 1)


def _versions_and_labels(path: Path, on_bad: OnBadFrame) -> Iterator[tuple[int, Label]]:
    for atoms in read_structures(path, as_is=True, on_bad=on_bad):
        try:
            version = int(atoms.info.get("xanes_format", FORMAT_VERSION))
            if version > FORMAT_VERSION:
                raise ValueError("it was written by a newer alxas. Upgrade alxas to read it")
            yield version, _label(atoms)
        except (ValueError, zlib.error) as error:
            on_bad(f"{atoms.info['origin']}: {error}.")


def _label(atoms: Atoms) -> Label:
    spectrum = {key: atoms.info.pop(key) for key in list(atoms.info) if key.startswith("xanes_")}
    if "xanes_sigma" in spectrum:
        raise ValueError("it is a model's prediction (it has xanes_sigma), and predictions are never labels")
    if missing := {"absorber_index", "xanes_energy", "xanes_mu"} - spectrum.keys() - atoms.info.keys():
        raise ValueError(f"it is not labelled: it has no {' and no '.join(sorted(missing))}")
    energy = _shared_mesh(spectrum["xanes_energy"])
    mu = numbers_in(spectrum["xanes_mu"])
    if fault := spectrum_fault(energy, mu) or kev_fault(atoms.numbers[atoms.info["absorber_index"]], energy[-1]):
        raise ValueError(f"its spectrum is unusable: {fault}")
    theory = _shared_theory(
        spectrum.get("xanes_recipe", UNSTATED.recipe), spectrum.get("xanes_engine", UNSTATED.engine)
    )
    packed = _curves(spectrum["xanes_curves"], spectrum.get("xanes_crc")) if spectrum.get("xanes_curves") else None
    return Label(Site(atoms, atoms.info.pop("absorber_index")), theory, energy, mu, packed, runs=0)


_shared_mesh = lru_cache(maxsize=4)(numbers_in)
_shared_theory = lru_cache(maxsize=16)(Theory)  # so that its id is computed once


def _curves(text: str, crc: str | None) -> bytes:
    """Without our own checksum, only unpacking them shows that they are whole, which takes fifty times as long."""
    packed = pybase64.b64decode(text)
    if crc is None:
        try:
            Curves.unpack(packed)
        except LookupError, TypeError, AttributeError:
            raise ValueError("its xanes_curves are damaged") from None
    elif zlib.crc32(packed) != int(crc):
        raise ValueError("its xanes_curves are damaged")
    return packed


def kev_fault(number: int, last_energy: float) -> str | None:
    """A K edge lies near 0.011 Z² keV."""
    in_kev = 0.006 < last_energy / number**2 < 0.016 and last_energy < 15
    return "its energies seem to be in keV. Convert them to eV" if in_kev else None


def write_labels(labels: Iterable[Label], path: str | Path) -> int:
    """Writes everything that the labels hold, phase shifts included, and returns their number."""
    path, count = Path(path), 0
    if is_store(path):
        raise AlxasError(f"{path}: labels are exported to a file that ends in .extxyz or .extxyz.gz.")
    claim_file(path, b"xanes_format=", "exported labels")
    with replacing(path) as draft, open_binary(draft, "wb") as file:
        for label in labels:
            site = label.site
            info = {
                "name": site.name, "absorber_index": site.index, "delta": site.delta, "xanes_format": FORMAT_VERSION,
                "xanes_recipe": label.theory.recipe, "xanes_engine": label.theory.engine,
                "xanes_energy": label.energy, "xanes_mu": label.mu,
            }  # fmt: skip
            if label.packed_curves:
                info["xanes_curves"] = pybase64.b64encode(label.packed_curves)
                info["xanes_crc"] = zlib.crc32(label.packed_curves)
            file.write(format_frame(site.atoms, info))
            count += 1
    return count

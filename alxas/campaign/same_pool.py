"""A run on a pool or a trajectory resumes only while every structure that it has seen is still there.

More may have come, anywhere in the pool, as they do while a simulation runs. But another system must not inherit this
one's audits and model. The run's folder keeps a fingerprint of each structure, so files may be renamed or converted.
"""

import hashlib
import os
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from alxas.campaign.schema import Campaign
from alxas.errors import AlxasError
from alxas.files import replacing
from alxas.loop.history import History
from alxas.loop.run_folder import damaged
from alxas.structures.read import read_sites
from alxas.structures.sites import Site, by_structure, geometry_key

_FINGERPRINTS = "structures.npy"


def fix_pool(sources: Sequence[str], campaign: Campaign, folder: Path, history: History) -> None:
    """Records the pool's structures; or, when the run resumes, refuses a pool that lacks some of those recorded."""
    path = folder / _FINGERPRINTS
    present = _fingerprints(sources, campaign.absorber, campaign.as_is)
    if path.exists():
        missing = np.setdiff1d(_recorded(path), present)
        if len(missing) and not campaign.as_is:  # which may have been true before
            missing = np.setdiff1d(missing, _fingerprints(sources, campaign.absorber, as_is=True))
        count = len(missing)
    else:
        count = _choices_missing(sources, campaign.absorber, history)
    if count:
        raise AlxasError(
            f"{folder} was started on other structures: {count:,} of them are no longer in {', '.join(sources):.200}. "
            "A pool or trajectory may only grow. Put them back, or choose another output folder (-o)."
        )
    with replacing(path) as draft:
        np.save(draft, present)


def _fingerprints(sources: Sequence[str], absorber: str, as_is: bool) -> np.ndarray:
    """(structures,) 64 bits of the key of each structure's first site."""
    found = array("Q")
    for source in sources:
        own = array("Q", map(_fingerprint, _first_sites([source], absorber, as_is)))
        found += own[:-1] if len(own) > 1 and _ends_in_mid_line(Path(source)) else own
    return np.unique(found)


def _fingerprint(site: Site) -> int:
    return int.from_bytes(hashlib.blake2b(site.key.encode(), digest_size=8).digest())


def _first_sites(sources: Sequence[str], absorber: str, as_is: bool) -> Iterator[Site]:
    sites = read_sites(*sources, absorber=absorber, as_is=as_is, on_bad=lambda _: None)
    return (group[0] for group in by_structure(sites))


def _ends_in_mid_line(path: Path) -> bool:
    """Then a simulation may be writing it, and its last coordinate may yet get more digits."""
    if path.suffix.lower() not in (".xyz", ".extxyz") or not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return not file.read().isspace()


def _recorded(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.load(path, allow_pickle=False), np.uint64)
    except ValueError, EOFError, TypeError:
        raise damaged(path) from None


def _choices_missing(sources: Sequence[str], absorber: str, history: History) -> int:
    """A run of release 0.1 has no fingerprints, but it has the structures that it sent to FEFF."""
    missing = {geometry_key(Site.from_json(choice.site).atoms) for choice in history.choices}
    for site in _first_sites(sources, absorber, as_is=True) if missing else ():
        missing.discard(geometry_key(site.atoms))
    return len(missing)

"""Refinement as a campaign: its inputs from files, and its results to files."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ase import Atoms

from alxas.campaign.context import Context, Outcome
from alxas.campaign.fit_files import write_curves, write_structures
from alxas.campaign.fit_report import fit_outcome
from alxas.campaign.schema import Campaign
from alxas.campaign.sections import add_costs
from alxas.errors import AlxasError
from alxas.files import digest, suffix_of
from alxas.fitting.restraints import EnergyPrior
from alxas.progress import Progress
from alxas.refine.measurement import Measurement, Observation
from alxas.refine.refinement import Refiner, Start
from alxas.refine.settings import Starts, Target
from alxas.spectra.measured import Spectrum, read_spectra, read_spectrum, split_group
from alxas.spectra.merge import merge_spectra
from alxas.structures.read import read_structures
from alxas.structures.sites import element, geometry_key

_USUAL_TEMPERATURE = 300.0  # K, of the Boltzmann factor
_STRUCTURE_SUFFIXES = ".cif", ".xyz", ".extxyz", ".pdb"


class RefineExperiment:
    def __init__(self, campaign: Campaign, progress: Progress) -> None:
        assert campaign.refine
        self.campaign, settings = campaign, campaign.refine
        starts = read_starts(settings.structure, campaign.as_is)
        measurements = [self._measurement(target) for target in settings.targets]
        energy = None
        if settings.energy:
            temperature = _USUAL_TEMPERATURE if settings.temperature is None else max(settings.temperature, 1.0)
            energy = EnergyPrior(_calculator(settings.energy), temperature)
        self.refiner = Refiner(
            starts, measurements, settings, settings, energy, campaign.feff.stated_edge,
            use=settings.use, temperature=settings.temperature,
        )  # fmt: skip
        self.edge = self.refiner.edge
        self.like = self.refiner.like() if len(self.refiner.phases) == 1 else None
        self.fixed = digest_of_starts(starts) | {
            "the scans and their references, by their digest": digest(
                part for one in measurements for part in _content(one)
            ),
            "the sample's temperature": [one.temperature for one in self.refiner.observations],
        }
        for one in self.refiner.observations:
            progress.note(how_taken(one, settings.temperature))

    def run(self, context: Context) -> Outcome:
        with context.laboratory() as laboratory:
            result = self.refiner.run_in(laboratory)
        write_structures(context.folder.path, result)
        write_curves(context.folder.path, result)
        outcome = fit_outcome(result, self.refiner.starts)
        add_costs(outcome, context, result.history, runs=result.feff_runs)
        if not result.phases:  # measured standards use neither FEFF nor a model
            outcome.report.sections.pop()
        return outcome

    def _measurement(self, target: Target) -> Measurement:
        extra: dict[str, Any] = {}
        if reference := target.reference:
            extra = {"fraction": reference.fraction, "is_difference": reference.is_difference}
            extra["reference"] = read_spectrum(reference.spectrum, reference.column or target.column)
            extra["reference_structure"] = reference.structure and _structure(reference.structure, self.campaign.as_is)
        absorber = element(target.absorber or self.campaign.absorber)
        if target.repeats is None:
            spectrum = read_spectrum(target.spectrum, target.column)
        else:
            files = [target.spectrum, *target.repeats]
            spectrum = merge_spectra(scan for file in files for scan in read_spectra(file, target.column))
        return Measurement(spectrum, absorber, target.window, source=target.spectrum, **extra)


def how_taken(observation: Observation, given_temperature: float | None) -> str:
    """The choices made in reading a scan, for the user to check."""
    measurement = observation.measurement
    temperature = f"at {observation.temperature:g} K"
    if given_temperature is None and measurement.spectrum.temperature is None:
        temperature += " (assumed; else give --temperature)"
    edge = f"the {observation.absorber} {observation.scan.edge} edge"
    return f"{Path(measurement.source).name}: took {measurement.spectrum.taken}; {edge}, {temperature}."


def read_starts(sources: Starts, as_is: bool) -> list[Start]:
    """One source is a structure. Of several, each is a structure, a measured standard, or `PROJECT:GROUP`."""
    sources = [sources] if isinstance(sources, str) else sources
    if len(sources) > 1:
        return [_component(source, as_is) for source in sources]
    try:
        return [_structure(sources[0], as_is)]
    except AlxasError:
        if not is_a_scan(sources[0]):
            raise
    raise AlxasError(
        f"{sources[0]} is a scan. Start from a structure, or from two or more standards, and put the scan to fit "
        "after --target."
    )


def is_a_scan(source: str) -> bool:
    """To tell a user who gave one in place of a structure."""
    file, _ = split_group(source)
    if not file.is_file() or suffix_of(file) in _STRUCTURE_SUFFIXES:
        return False
    try:
        return isinstance(next(read_spectra(source), None), Spectrum)
    except AlxasError:
        return False


def digest_of_starts(starts: Sequence[Start]) -> dict[str, Any]:
    keys = [geometry_key(one) if isinstance(one, Atoms) else digest(one.content) for one in starts]
    return {"the starting geometry's digest": " ".join(keys)}


def _content(measurement: Measurement) -> list[bytes]:
    reference, structure = measurement.reference, measurement.reference_structure
    return [
        *measurement.spectrum.content,
        *(reference.content if reference else ()),
        geometry_key(structure).encode() if structure else b"",
        repr((measurement.absorber, measurement.window, measurement.fraction, measurement.is_difference)).encode(),
    ]


def _structure(source: str, as_is: bool) -> Atoms:
    first, *more = islice(read_structures(source, as_is=as_is), 2)
    if more:
        raise AlxasError(
            f"{source} holds several structures. Give a file with just the one to start from, or rank them with "
            "`alxas identify`."
        )
    return first


def _component(source: str, as_is: bool) -> Start:
    _, group = split_group(source)
    if group:
        return read_spectrum(source)
    try:
        return _structure(source, as_is)
    except AlxasError as as_structure:
        if not Path(source).is_file() or suffix_of(Path(source)) in _STRUCTURE_SUFFIXES:
            raise
        try:
            return read_spectrum(source)
        except AlxasError as as_standard:
            cure = "A group of a project is given as FILE:GROUP."
            raise AlxasError(f"As a structure, {as_structure} As a standard, {as_standard} {cure}") from None


def _calculator(name: str) -> Any:
    if name == "emt":
        from ase.calculators.emt import EMT

        return EMT()
    try:
        from tblite.ase import TBLite
    except ImportError:
        raise AlxasError('refine.energy: xtb needs tblite. In the alxas checkout, run: pip install ".[xtb]"') from None
    return TBLite(verbosity=0)

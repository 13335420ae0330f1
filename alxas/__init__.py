"""Active learning and structure refinement for X-ray absorption spectra.

The names below are the library. Each is imported when first used, so `import alxas` is instant.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "errors": "AlxasError",
    "progress": "Progress",
    "structures.sites": "Site sites_of",
    "structures.read": "read_structures read_sites",
    "structures.distortions": "distort",
    "spectra.measured": "Spectrum read_spectrum read_spectra",
    "spectra.merge": "merge_spectra",
    "dataset.labels": "Label Failure Theory",
    "dataset.store": "Store",
    "dataset.exchange": "read_labels write_labels",
    "dataset.shipped": "shipped_labels",
    "dataset.splits": "split",
    "oracle.protocol": "Oracle",
    "oracle.feff": "Feff FeffSettings",
    "oracle.resources": "Resources",
    "oracle.workers": "Workers",
    "oracle.labeller": "Labeller",
    "oracle.replay": "Replay",
    "models.protocol": "Surrogate Descriptor Prediction",
    "models.by_absorber": "ByAbsorber",
    "models.registry": "new_model",
    "models.storage": "load_model save_model",
    "training.metrics": "Comparison scores",
    "models.prediction_files": "predict_batches prediction_file",
    "models.exafs": "predict_chi",
    "training.evaluation": "evaluate",
    "training.tuning": "GridSearch tune",
    "training.distillation": "lessons distil",
    "training.audit": "suspects",
    "loop.proposers": "Proposer Distortions Pool",
    "loop.selection": "Selector Candidates",
    "loop.settings": "LoopSettings",
    "loop.run_folder": "RunFolder",
    "loop.engine": "Loop",
    "fitting.settings": "Freedom Sampling",
    "refine.measurement": "Measurement",
    "refine.laboratory": "Laboratory",
    "fitting.restraints": "EnergyPrior",
    "refine.refinement": "Refiner",
    "refine.result": "Refinement",
    "analysis.identify": "identify Identification",
    "analysis.series": "Series",
    "campaign.schema": "Campaign load_campaign",
    "campaign.run": "run_campaign",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
_ALIASES = {"Search": "GridSearch"}
__all__ = sorted(_MODULES | _ALIASES)


def __getattr__(name: str) -> Any:
    name = _ALIASES.get(name, name)
    if name not in _MODULES:
        raise AttributeError(f"module 'alxas' has no attribute {name!r}")
    return getattr(import_module(f"alxas.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

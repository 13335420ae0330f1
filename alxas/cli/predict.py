import gc
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from alxas.cli import options
from alxas.errors import AlxasError

_MOST_DRAWN = 10
_FEW_SITES = 10  # the cores are done with so many before a GPU has started


def predict(
    structures: options.Structures,
    absorber: options.Absorber,
    model: options.ModelSource = "scattering",
    edge: Annotated[
        str | None, typer.Option(help="K, L1, L2 or L3. By default K up to xenon, and L3 from caesium on.")
    ] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="A .csv or .extxyz file.")] = Path("predictions.csv"),
    per_site: Annotated[
        bool, typer.Option("--per-site", help="Each site's spectrum, not each structure's average.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Also draw the first ten spectra with their bands: .png, .pdf or .svg.")
    ] = None,
    chi: Annotated[
        Path | None,
        typer.Option(help="Also write χ(k), of atoms at rest and with S0² = 1, as columns for Athena and Larch."),
    ] = None,
    raw_spread: Annotated[bool, typer.Option("--raw-spread", help="The members' raw spread in place of σ.")] = False,
    keep_uncertain: Annotated[
        bool, typer.Option("--keep-uncertain", help="Also write spectra whose σ is wider than all their features.")
    ] = False,
    as_is: options.AsIs = False,
    device: options.Device = None,
) -> None:
    """Predict spectra with error bars."""
    from alxas.models.prediction_files import predict_batches, prediction_file
    from alxas.models.storage import load_model
    from alxas.progress import Progress
    from alxas.structures.read import read_sites
    from alxas.structures.sites import by_structure

    if plot:
        from alxas.report.plot import claim_plot, plot_spectra

        claim_plot(plot)
    first = list(islice(options.to_count(structures, absorber, as_is), _FEW_SITES + 1))
    device = device or ("cpu" if 0 < len(first) <= _FEW_SITES else None)
    surrogate = load_model(model, absorber, device, edge=edge, like=first[0] if first else None)
    chi_file = None
    if chi:
        from alxas.models.chi_file import ChiFile

        if chi.resolve() in (out.resolve(), plot and plot.resolve()):
            raise AlxasError(f"{chi} is named for two results. Give --chi a file of its own.")
        chi_file = ChiFile(chi, surrogate, per_site)
    drawn = list[Any]()
    gc.freeze()  # else Python searches all of torch for garbage every few thousand frames
    with (
        Progress.on_terminal() as progress,
        progress.bar("structures", by_structure(options.to_count(structures, absorber, as_is))) as advance,
        prediction_file(out, per_site) as file,
    ):
        skips = options.Skips(progress)
        sites = read_sites(*structures, absorber=absorber, as_is=as_is, on_bad=skips)
        if chi_file:
            sites = chi_file.accepted(sites, skips)
        batches = predict_batches(surrogate, sites, skips, per_site=per_site, keep_uncertain=keep_uncertain)
        for batch, prediction in batches:
            if raw_spread and prediction.spread is not None:
                prediction = replace(prediction, sigma=prediction.spread, correlation=None)
            written = file.structures
            file.write(batch, prediction)
            if chi_file:
                chi_file.add(batch)
            advance(file.structures - written)
            if plot and len(drawn) < _MOST_DRAWN:
                titles = [f"{site.name}, atom {site.index}" for site in batch]
                if not per_site:
                    groups = list(by_structure(batch))
                    titles = [one[0].name for one in groups]
                    prediction = prediction.averages([*map(len, groups)])
                drawn += zip(titles, prediction.mu, prediction.sigma, strict=True)
        skips.close(file.structures > 0)
    if plot:
        plot_spectra(plot, surrogate.energy, drawn[:_MOST_DRAWN])
    print(f"Wrote the spectra of {file.structures:,} structure{'s' * (file.structures != 1)} to {out}.")
    if chi_file:
        chi_file.write()
        print(f"Wrote χ(k) to {chi}. The atoms are at rest and S0² is 1, so a measured χ(k) is weaker, most at high k.")

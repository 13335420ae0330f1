from itertools import chain
from typing import Annotated

import typer

from alxas.cli import options


def label(
    structures: options.Structures,
    absorber: options.Absorber,
    dataset: options.Store,
    template: Annotated[str | None, typer.Option(help="molecule, complex, crystal, or a file of FEFF cards.")] = None,
    edge: Annotated[str | None, typer.Option(help="K, L1, L2 or L3, in place of the template's.")] = None,
    feff_command: options.FeffCommand = None,
    time_limit: Annotated[float | None, typer.Option(help="Seconds for one calculation.")] = None,
    workers: Annotated[int | None, typer.Option(help="By default, one per core.")] = None,
    resources: options.ResourcesFile = None,
    as_is: options.AsIs = False,
) -> None:
    """Compute spectra with FEFF and store them. What the store already has is not computed again."""
    from alxas.dataset.exchange import writable_store
    from alxas.oracle.feff import Feff, FeffSettings
    from alxas.oracle.labeller import USUAL_TIME, Labeller, all_failed
    from alxas.oracle.resources import Resources
    from alxas.oracle.workers import Workers
    from alxas.progress import Progress
    from alxas.structures.read import read_sites

    given = {"template": template, "edge": edge, "command": feff_command, "time_limit": time_limit}
    settings = options.section_of(FeffSettings, "feff", resources, **given)
    where = options.section_of(Resources, "resources", resources, workers=workers)
    with Progress.on_terminal() as progress, Workers(where) as pool:
        skips = options.Skips(progress)
        sites = read_sites(*structures, absorber=absorber, as_is=as_is, on_bad=skips)
        if (first := next(sites, None)) is None:
            return skips.close(False)
        oracle = Feff(pool, settings, first)
        with (
            writable_store(dataset) as store,
            Labeller(oracle, store) as labeller,
            progress.bar("FEFF", options.to_count(structures, absorber, as_is), USUAL_TIME) as labeller.on_finished,
        ):
            labeller.submit(chain([first], sites))
            labeller.wait()
        skips.close(True)
    tally = labeller.tally
    failures = tally.failures + tally.known_failures
    if failures and not tally.labels + tally.known:
        raise all_failed(tally.failed_jobs, failures.most_common(1)[0][0])
    print(f"{dataset}: {tally.labels:,} new labels from {tally.runs:,} FEFF runs; {tally.known:,} were there already.")
    for reason, count in failures.most_common(10):
        print(f"{count:,} failed: {reason}")

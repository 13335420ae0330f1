import typer

from alxas.cli import options


def doctor(feff_command: options.FeffCommand = None, resources: options.ResourcesFile = None) -> None:
    """Check the workers, FEFF and the GPU with one small job each."""
    from alxas.campaign.doctor import checks
    from alxas.oracle.feff import FeffSettings
    from alxas.oracle.resources import Resources

    settings = options.section_of(FeffSettings, "feff", resources, command=feff_command)
    healthy = True
    for name, passed, words in checks(options.section_of(Resources, "resources", resources), settings):
        print(f"{'ok    ' if passed else 'FAILED'} {name:9}{words}", flush=True)
        healthy &= passed
    raise typer.Exit(0 if healthy else 1)

import typer

from alxas.cli import options


def doctor(feff_command: options.FeffCommand = None, resources: options.ResourcesFile = None) -> None:
    """Check the workers, FEFF and the GPU with one small job each."""
    from alxas.campaign.doctor import checks
    from alxas.oracle.feff import FeffSettings
    from alxas.settings import read_yaml

    given = (read_yaml(resources).get("feff") if resources else None) or {}
    settings = FeffSettings.checked(
        given | ({"command": feff_command} if feff_command else {}), str(resources or "options")
    )
    healthy = True
    for name, passed, words in checks(options.resources_from(resources), settings):
        print(f"{'ok    ' if passed else 'FAILED'} {name:9}{words}", flush=True)
        healthy &= passed
    raise typer.Exit(0 if healthy else 1)

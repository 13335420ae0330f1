"""The built-in engine, as a program: runs FEFF10 on the `feff.inp` in the working folder."""

import sys

import feff10

# These ten of FEFF's eighteen stages give the same spectrum.
STAGES = ("rdinp", "atomic", "pot", "screen", "xsph", "fms", "mkgtr", "path", "genfmt", "ff2x")
PHASE_STAGES = ("rdinp", "xsph")  # for a pass that CONTROL tells to reuse the potentials
ON_REQUEST = {
    "SFCO": "sfconv",
    "SO2C": "sfconv",
    "MPSE": "opconsat",
    "OPCO": "opconsat",
    "DEBY": "dmdw",
    "CRPA": "crpa",
    "HUBB": "ldos",
}

if __name__ == "__main__":
    try:
        cards = feff10.FeffInput.from_file("feff.inp")
        names = {*STAGES, *(ON_REQUEST.get(card[:4]) for card in cards.other_cards)}
        if list(cards.control) == [0, 1, 0, 0, 0, 0]:
            names = set(PHASE_STAGES)
        stages = [stage for stage in feff10.Stage.all() if stage.executable_name in names]
        feff10.FeffPipeline(feff10.FeffConfig(".", cards, stages)).run()
    except feff10.FeffError as error:
        sys.exit(str(error))

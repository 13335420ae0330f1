"""The manual's examples run and give what it says, and it describes every setting."""

import inspect
import json
import re
import runpy
import shlex
import shutil
import tomllib
from contextlib import suppress
from itertools import chain, islice, pairwise
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk, molecule

import alxas
from alxas.settings import Settings

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def commands_in(block):
    """Each `alxas` command's arguments, with the comment on its line."""
    for line in block.replace("\\\n", "").splitlines():
        commands, _, comment = line.partition(" # ")
        for program, *arguments in filter(None, map(shlex.split, commands.split("&&"))):
            if program == "alxas":
                yield arguments, comment


def run_and_check(cli, arguments, comment=""):
    """Runs a command, and checks that what it names as its outputs is there and whole."""
    output = cli(*arguments)
    assert output
    named = [path for option, path in pairwise(arguments) if option in ("-o", "--out", "--plot", "--dataset")]
    for path in map(Path, named + re.findall(r"runs/\S+", comment)):
        if path.is_dir():
            assert json.loads((path / "summary.json").read_text())["answer"] in output
            path /= "report.html"
        assert path.stat().st_size > 1000, path
    return output


def campaigns_claims(outputs, _):
    summary = json.loads(Path("runs/screening/summary.json").read_text())
    pool = len(list(alxas.read_structures("inputs/pool.extxyz")))
    assert (summary["recipe"], summary["feff_runs"]) == ("direct", 0)
    assert summary["structures"] + summary["skipped"] == pool
    assert pd.read_csv("runs/screening/spectra.csv")["structure"].nunique() == summary["structures"] > 0
    assert re.search("state +finished", outputs)


def feff_claims(outputs, _):
    (label,) = alxas.read_labels("labels.sqlite", "O")
    assert label.site.atoms.get_chemical_formula() == "CH4O"
    assert 530 < label.energy[label.mu.argmax()] < 550
    assert "O: 1 labels (1 with phase shifts)" in outputs


def models_claims(*_):
    accurate = pd.read_csv("ethanol.csv")
    sites = ase.io.read("ethanol.extxyz", ":")
    assert [atoms.symbols[atoms.info["absorber_index"]] for atoms in sites] == ["C", "C"]
    fast = np.mean([atoms.info["xanes_mu"] for atoms in sites], axis=0)
    fast_sigma = np.mean([atoms.info["xanes_sigma"] for atoms in sites])
    assert np.abs(fast - accurate["mu"]).mean() < 2 * fast_sigma
    assert accurate["sigma"].mean() < fast_sigma < 0.15


def library_claims(_, names):
    assert pd.read_csv("spectra.csv")["name"].tolist() == ["pool"] * 200
    assert names["batch"].vectors.grad.abs().max() > 0
    errors = alxas.Comparison.of(alxas.load_model("ridge"), names["test"]).errors
    assert errors.mean() == pytest.approx(alxas.Comparison.of(names["ridge"], names["test"]).errors.mean(), abs=1e-4)
    assert errors.mean() < 0.1
    truth = [names["Toy"]().compute(site) for site in islice(names["proposer"](None, np.random.default_rng(9)), 10)]
    assert alxas.Comparison.of(names["loop"], truth).errors.mean() < 0.05
    assert names["summary"]["feff_runs"] == 0


def refinement_claims(_, names):
    start, refined = names["start"], names["result"].structure
    assert refined.numbers.tolist() == start.numbers.tolist()
    assert 0 < np.abs(refined.get_all_distances() - start.get_all_distances()).max() < 0.5


def tutorial_claims(outputs, _):
    for run in ("first", "what"):
        assert pd.read_csv(f"runs/{run}/tables/shells.csv")["distance"][0] == pytest.approx(2.11, abs=0.01)
    assert "295 K (assumed" in outputs
    assert min(Path("runs/first", name).stat().st_size for name in ("figures/fit.pdf", "figures/fit.png")) > 10_000
    for link in re.findall(r'href="(.*?)"', Path("runs/first/report.html").read_text()):
        assert Path("runs/first", link).is_file()

    assert "From 10 min to 40 min" in outputs
    plotted = pd.read_csv("runs/along/tables/series_fitted.csv")
    np.testing.assert_allclose(plotted["fraction_2"], plotted["position"] / 50, atol=0.02)
    assert len(plotted) == 4

    summary = json.loads(Path("runs/what/summary.json").read_text())
    ranking = pd.read_csv("runs/what/tables/candidates.csv")
    assert (summary["best"], summary["as_good"]) == ("GeCl4.xyz", [])
    assert (len(ranking), ranking["name"][0]) == (4, "GeCl4.xyz")
    assert ranking.set_index("name")["log_evidence"][["GeBr4.xyz", "GeF4.xyz"]].isna().all()  # a survey sufficed


def terms_claims(_, names):
    assert np.corrcoef(names["chi"] * names["k"] ** 2, names["fit"] * names["k"] ** 2)[0, 1] > 0.95
    assert names["edge"]["exafs_e0_eV"] == pytest.approx(11105, abs=3)


def analysis_claims(_, names):
    assert names["found"].best is None
    assert names["mixture"].fractions == pytest.approx([0.6, 0.4], abs=0.02)
    np.testing.assert_allclose(names["table"]["fraction_2"], np.linspace(0, 1, 6), atol=0.02)


CLAIMS = {
    "analysis.md": analysis_claims,
    "campaigns.md": campaigns_claims,
    "feff.md": feff_claims,
    "library.md": library_claims,
    "models.md": models_claims,
    "refinement.md": refinement_claims,
    "terms.md": terms_claims,
    "tutorial.md": tutorial_claims,
}
SEQUELS = {"tutorial.md": ["terms.md", "analysis.md"]}
"""Pages whose examples go on in another's folder."""
FIRST_PAGES = [
    page.name
    for page in PAGES
    if re.search("```(sh|python|yaml)", page.read_text()) and page.name not in chain(*SEQUELS.values())
]


@pytest.mark.parametrize("first", FIRST_PAGES)
def test_the_examples_of_a_page_run_in_order_and_give_what_it_says(cli, first):
    for name in (first, *SEQUELS.get(first, ())):
        run_examples(cli, ROOT / "docs" / name)


def run_examples(cli, page):
    names, outputs = {}, ""
    for language, block in re.findall(r"```(sh|python|yaml)\n(.*?)```", page.read_text(), re.DOTALL):
        if "smiles:" in block:
            pytest.importorskip("rdkit")
        if language == "python":
            exec(block, names)
        elif language == "yaml":
            Path("example.yaml").write_text(f"experiment: distortion\nabsorber: C\n{block}")
            assert alxas.load_campaign("example.yaml")
        else:
            outputs += "".join(run_and_check(cli, *command) for command in commands_in(block))
    if page.name in CLAIMS:
        CLAIMS[page.name](outputs, names)


class ReachedFeff(BaseException):
    """The command has read and checked all its inputs. The pages' examples and the other tests go on from there."""


def write_an_input(path):
    """For a file that the README leaves to its reader: ethanol, iron, or a made-up scan of iron's K edge."""
    if path.suffix == ".xyz":
        molecule("CH3CH2OH").write(path)
    elif path.suffix == ".cif":
        bulk("Fe", cubic=True).write(path)
    elif path.suffix in (".xdi", ".dat"):
        energy = np.arange(6950, 7900, 0.5)
        k = np.sqrt(np.maximum(energy - 7112, 0) / 3.81)
        mu = (1 + np.tanh((energy - 7112) / 3)) / 2 * (1 + 0.2 * np.sin(4.5 * k) * np.exp(-k / 5))
        np.savetxt(
            path, np.c_[energy, mu], header="XDI/1.0\nColumn.1: energy eV\nColumn.2: mutrans\n----\nenergy mutrans"
        )


README_COMMANDS = list(commands_in("\n".join(README.read_text().split("```")[1::2])))


@pytest.mark.parametrize(
    ("arguments", "comment"), README_COMMANDS, ids=[" ".join(one[:3]) for one, _ in README_COMMANDS]
)
def test_a_command_of_the_readme(cli, monkeypatch, arguments, comment):
    def stop(*_):
        raise ReachedFeff

    monkeypatch.setattr(alxas.Feff, "submit", stop)
    shutil.copytree(ROOT / "campaigns", "campaigns")
    for before, word in pairwise(arguments):
        if before not in ("-o", "--out") and not Path(name := word.rpartition("=")[2]).exists():
            write_an_input(Path(name))
    if arguments[0] == "campaign":
        run_and_check(cli, [*arguments, "--set=recipe=direct", "--set=loop.budget=0"], comment)
    elif arguments[0] == "predict":
        run_and_check(cli, arguments, comment)
    else:
        with suppress(ReachedFeff):
            run_and_check(cli, arguments, comment)


def test_the_readme_installs_what_there_is():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r"\.\[(\w+)]", README.read_text())) <= project["optional-dependencies"].keys()
    assert f"Python {project['requires-python'].removeprefix('>=')} on Linux" in README.read_text()
    assert len(README_COMMANDS) >= 3


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_custom_loop(cli, capsys):
    names = runpy.run_path(str(ROOT / "examples" / "custom_loop.py"))
    assert "labels; stopped on: budget" in capsys.readouterr().out
    assert len(names["history"].choices) == 6
    assert names["loop"].surrogate.domain.labels == len(alxas.shipped_labels(absorber="O")) + len(names["loop"].labels)


def test_the_signatures_that_name_parsl_can_be_inspected():
    assert "resources" in inspect.signature(alxas.Workers).parameters
    assert "parsl" in inspect.signature(alxas.run_campaign).parameters


def test_every_setting_is_described():
    def descendants(kind):
        return [found for child in kind.__subclasses__() for found in (child, *descendants(child))]

    assert alxas.Campaign in (kinds := descendants(Settings))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", "\n".join(page.read_text() for page in PAGES)))))
    assert not {name for kind in kinds for name in kind.model_fields} - words

"""The manual's examples run, and it describes every setting."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import alxas
from alxas.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = sorted((ROOT / "docs").glob("*.md"))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(sh|python|yaml)", page.read_text())], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run_in_order(cli, page):
    names = {}
    for language, block in re.findall(r"```(sh|python|yaml)\n(.*?)```", page.read_text(), re.DOTALL):
        if "smiles:" in block:
            pytest.importorskip("rdkit")
        if language == "python":
            exec(block, names)
        elif language == "yaml":
            Path("example.yaml").write_text(f"experiment: distortion\nabsorber: C\n{block}")
            assert alxas.load_campaign("example.yaml")
        else:
            for line in block.replace("\\\n", "").splitlines():
                assert cli(*shlex.split(line, comments=True)[1:])


def test_the_custom_loop(cli, capsys):
    runpy.run_path(str(ROOT / "examples" / "custom_loop.py"))
    assert "labels; stopped on: budget" in capsys.readouterr().out


def test_every_setting_is_described():
    def descendants(kind):
        return [found for child in kind.__subclasses__() for found in (child, *descendants(child))]

    assert alxas.Campaign in (kinds := descendants(Settings))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", "\n".join(page.read_text() for page in PAGES)))))
    assert not {name for kind in kinds for name in kind.model_fields} - words

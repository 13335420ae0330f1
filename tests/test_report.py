"""The report's page and tables, and progress."""

import base64
import re
import time
from xml.etree import ElementTree

import pandas as pd
import pytest

from alxas import progress
from alxas.campaign.series_report import followed, position_along
from alxas.report.content import Curve, Figure, Report, Section, Table
from alxas.report.page import remove_report, write_report
from alxas.report.tables import as_text

NAMES = ["-80C", "001", "1e3", "NA", "<b>&$\\x$", "'quoted", "銅箔"]


@pytest.fixture
def folder(tmp_path):
    table = pd.DataFrame({"name": NAMES, "x": range(len(NAMES))})
    curves = [Curve(column="x", label="x")]
    figure = Figure(table="shown", caption="", x="x", x_label="", y_label="", curves=curves, x_names="name")
    section = Section(title="", figures=[figure], tables=[Table(table="shown", caption="", hidden=["x"])])
    write_report(tmp_path, Report(title="", answer="", sections=[section]), {"shown": table, "unshown": table})
    return tmp_path


@pytest.mark.filterwarnings("error:Glyph")
def test_names_stay_as_they_were_typed(folder):
    page = (folder / "report.html").read_text()
    table = ElementTree.fromstring(re.search("<table>.*</table>", page, re.DOTALL)[0])
    assert [cell.text for cell in table.iter("td")] == NAMES
    picture = ElementTree.fromstring(base64.b64decode(re.search('base64,(.*?)"', page)[1]))
    assert set(NAMES) <= set(picture.itertext())
    assert "'-80C" in (folder / "tables" / "shown.csv").read_text()


def test_only_what_a_report_wrote_is_removed(folder):
    mine = {folder / "tables" / "for_paper.csv", folder / "figures" / "01-edited.pdf"}
    for file in mine:
        file.write_text("mine")
    remove_report(folder)
    assert {path for path in folder.rglob("*") if path.is_file()} == mine


def test_a_value_is_rounded_to_its_error_bar():
    table = pd.DataFrame({"distance": [2.02634, -7115.284, 180], "distance_sigma": [0.00452, 1.24, 0], "remark": ""})
    shown = as_text(table, {"distance": "R (Å)"})
    assert shown.to_dict("list") == {"R (Å)": ["2.0263 ± 0.0045", "−7115.3 ± 1.2", "180.000"]}


@pytest.mark.parametrize(
    ("names", "temperatures", "expected"),
    [
        (["a", "b", "c"], [10, 50, 150], [10, 50, 150]),
        (["Fe2O3_1.xdi", "Fe2O3_5.xdi", "Fe2O3_20.xdi"], [298.1, 298.3, 298.4], [1, 5, 20]),
        (["-0.2V", "0V", "+0.4V"], [295] * 3, [-0.2, 0, 0.4]),
        (["run-1", "run-2", "run-3"], [300, 500, 400], [1, 2, 3]),
        (["300K", "500K", "400K"], [300, 500, 400], None),
        (["fresh", "cycle 1", "cycle 2"], [295] * 3, None),
        (["alone"], [295], None),
    ],
)
def test_a_series_is_plotted_against_what_rises_or_falls(names, temperatures, expected):
    position, _ = position_along(pd.DataFrame({"name": names, "temperature": temperatures}))
    assert (position if position is None else position.tolist()) == expected


def test_only_a_project_with_the_standards_has_scans_left_out_of_the_plots():
    table = pd.DataFrame({"name": ["fresh", "1 h", "2 h", "10 h", "foil"]})
    assert followed(table, holds_standards=True)["name"].tolist() == ["1 h", "2 h", "10 h"]
    assert len(followed(table, holds_standards=False)) == 5


def test_the_time_left_forgets_a_slow_start_and_an_earlier_runs_steps(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress._Job, "elapsed", property(lambda _: clock[0]))
    job = progress._Job("scans", 1000, "minutes")
    job.advance(400)
    clock[0] = 100
    assert job.status() == "400 of 1,000 in 0:01:40; minutes"
    for _ in range(300):
        clock[0] += 2
        job.advance(1)
    assert job.status() == "700 of 1,000 in 0:11:40, about 0:10:00 left"


def test_a_log_gets_a_long_jobs_count(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0.05)
    log, deadline = "", time.monotonic() + 10
    with progress.Progress.on_terminal() as shown, shown.bar("sites", iter("abc")) as advance:
        advance(1)
        while "sites: 1 of 3" not in log and time.monotonic() < deadline:
            time.sleep(0.02)
            log += capsys.readouterr().err
    assert "sites: 1 of 3" in log

"""The report, with names that a page or a spreadsheet could mistake for code."""

import base64
import csv
import re

import pytest

from browser import browse, needs_browser
from processes import cli
from support import STUDY, patients

SCRIPT, FORMULA = "<script>document.title=1</script>", "=1+1"


@pytest.fixture(scope="module", params=["cox", "fedavg", "syndsurv"])
def out(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    study = STUDY.replace("marker =", f'"{FORMULA}" =').replace("stage =", f'"{SCRIPT}" =')
    (folder / "study.toml").write_text(
        study.replace('"trial"', f'"{SCRIPT}"').replace('"II"', '"@$x^$ 病期"')
    )
    frame = (
        patients(1500)
        .replace({"stage": {"II": "@$x^$ 病期"}})
        .rename(columns={"marker": FORMULA, "stage": SCRIPT})
    )
    frame.assign(centre=[SCRIPT, FORMULA, "All sites"] * 500).to_csv(folder / "table.csv", index=False)
    options = ("--site-column", "centre", "--set", f"method.name={request.param}", "--out", folder / "out")
    cli("fedsurv", "simulate", folder / "study.toml", folder / "table.csv", *options)
    return folder / "out"


def test_names_stay_text_in_the_page_and_in_every_table(out):
    page = (out / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    cells = {
        cell
        for path in out.glob("*.csv")
        for row in csv.reader(path.read_text().splitlines())
        for cell in row
    }
    assert f"'{FORMULA}" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]


def test_each_figure_of_the_page_is_saved_in_both_forms(out):
    shown = set(re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', (out / "report.html").read_text()))
    assert {base64.b64encode(path.read_bytes()).decode() for path in out.glob("figures/*.svg")} == shown
    assert [path.read_bytes()[:5] for path in out.glob("figures/*.pdf")] == [b"%PDF-"] * len(shown)


@needs_browser
def test_the_page_renders_and_prints_in_a_browser(out, tmp_path):
    # The page's own policy forbids scripts, so a copy without it is measured by one.
    page = re.sub(r'<meta http-equiv="Content-Security-Policy"[^>]*>', "", (out / "report.html").read_text())
    probe = """<script>onload = () => { document.body.dataset.found = [
        document.scripts.length, document.images.length,
        [...document.images].filter(i => !i.naturalWidth).length,
        document.documentElement.scrollWidth - document.documentElement.clientWidth].join(" ") }</script>"""
    (tmp_path / "probe.html").write_text(page.replace("</body>", f"{probe}</body>"))
    found = re.search(
        r'data-found="(.*?)"',
        browse(tmp_path, "--dump-dom", "--window-size=800,900", tmp_path / "probe.html"),
    )
    scripts, images, broken, overflow = map(int, found[1].split())
    assert (scripts, broken, overflow) == (1, 0, 0)
    assert images >= 6
    browse(tmp_path, f"--print-to-pdf={tmp_path / 'report.pdf'}", out / "report.html")
    assert 3 <= (tmp_path / "report.pdf").read_bytes().count(b"/Type /Page\n") <= 12

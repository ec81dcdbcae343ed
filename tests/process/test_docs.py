"""The manual's examples, taken from its pages and run as they are written."""

import json
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
import typer.main

import fedsurv.analyses  # noqa: F401  (defines the queries)
from fedsurv.protocol.query import Disclosure
from fedsurv.study import Study
from fedsurv.study.about import About
from fedsurv.study.columns import Expression, Numeric, Outcome
from fedsurv.study.methods import METHODS
from fedsurv.tables.mapping import Mapping
from fedsurv_client.cli import app as site_app
from fedsurv_client.home.policy import Policy
from fedsurv_server.cli import app as server_app
from genes import GENES, PLANTED, expression_study, samples
from processes import Process, cli
from support import ROOT, blocks, free_port

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "deploy/flower-app/README.md"])
SITES = ("North", "South", "West")


class Reader:
    """Follows a page from top to bottom, in a folder of their own, with their own name and address."""

    def __init__(self, page, folder, name="North", address=""):
        self.folder, self.started, self._address = folder, [], address
        self.name, self._left = name, blocks(page, "sh")

    def next_block(self):
        self.type(self._left.pop(0))

    def peek(self):
        return self._left[0].splitlines()

    def skip(self):
        self._left.pop(0)

    def type(self, text, name=None):
        name = name or self.name
        text = re.sub(r"\w+\.example\.org:8443", self._address, text)
        for line in text.replace("North", name).replace("north", name.lower()).splitlines():
            program, *arguments = shlex.split(line, comments=True)
            with chdir(self.folder):
                if program == "fedsurv-site" and arguments[0] in ("run", "peer"):
                    self.started.append(Process(program, *arguments))
                elif line != ". .venv/bin/activate":
                    cli(program, *arguments, typed="y\n")

    @property
    def finished(self):
        return not self._left


@pytest.fixture
def reader():
    readers = []

    def make(*arguments):
        readers.append(Reader(*arguments))
        return readers[-1]

    yield make
    for process in (process for each in readers for process in each.started):
        process.kill()
        process.wait()


def send(sender, name, receiver):
    (shutil.copytree if (sender.folder / name).is_dir() else shutil.copy)(
        sender.folder / name, receiver.folder / Path(name).name
    )


def enrol(coordinator, sites, *, peers=False):
    """The coordinator's guide names one site, and means each."""
    begin, add = coordinator.peek()
    coordinator.type(begin.partition("--address")[0] if peers else begin)
    for site in sites:
        site.next_block()
        send(site, f"{site.name.lower()}.request", coordinator)
        coordinator.type(add, site.name)
    coordinator.skip()
    for site in sites:
        coordinator.type(*coordinator.peek(), site.name)
        send(coordinator, f"{site.name.lower()}.invite", site)
    coordinator.skip()


def test_the_readme_and_the_pages_that_go_on_from_it(reader, tmp_path):
    user = reader("README.md", tmp_path)
    assert [line.split()[:2] for line in user.peek()] == [["make", "demo"], ["make", "test"]]
    user.skip()
    user.next_block()
    assert user.finished
    names = {}
    with chdir(tmp_path):
        exec("\n".join(blocks("docs/python.md", "python")), names)
    pd.testing.assert_frame_equal(names["ratios"], names["earlier"].tables["coefficients"])
    written = pd.read_csv(tmp_path / "predictions.csv")
    assert names["risk"] == pytest.approx(written.risk.to_numpy(), nan_ok=True)
    assert names["survival"][:, 1] == pytest.approx(written.survival_1826.to_numpy(), nan_ok=True)

    comparing = reader("docs/models.md", tmp_path / "demo/site-1")
    comparing.next_block()
    assert comparing.finished
    assert (tmp_path / "demo/site-1/comparison/report.html").exists()


def test_the_two_worked_examples(reader, tmp_path):
    user, [program] = reader("docs/examples.md", tmp_path), blocks("docs/examples.md", "python")
    with chdir(tmp_path):
        exec(program, {})
    for name, study in zip(("treatment", "prediction"), blocks("docs/examples.md", "toml"), strict=True):
        (tmp_path / f"{name}.toml").write_text(study)
        user.next_block()
    assert user.finished
    ratios = pd.read_csv(tmp_path / "treatment/subgroups.csv")
    assert len(ratios) == 4
    assert ratios.hazard_ratio.between(0.6, 0.8).all()
    assert pd.read_csv(tmp_path / "treatment/analyses/weighted/balance.csv").smd_after.abs().max() < 0.1
    pooled = pd.read_csv(tmp_path / "prediction/internal-external.csv").query("site == 'Random effects'")
    assert pooled.set_index("measure").value[["c_index", "calibration_slope"]].tolist() == pytest.approx(
        [0.79, 1], abs=0.02
    )
    assert (
        pd.read_csv(tmp_path / "risks.csv")
        .eval("survival_1826_lower < survival_1826 < survival_1826_upper")
        .all()
    )


def test_both_guides_lead_to_a_validated_model(reader, tmp_path):
    cli("fedsurv", "demo-data", tmp_path)
    coordinator = reader("docs/coordinator-guide.md", tmp_path, "", f"localhost:{free_port()}")
    sites = [reader("docs/site-guide.md", tmp_path / f"site-{n}", name) for n, name in enumerate(SITES, 1)]
    coordinator.next_block()
    enrol(coordinator, sites)
    for site in sites:
        site.next_block()
        site.next_block()
    coordinator.next_block()
    coordinator.next_block()
    for site in sites:
        site.next_block()
        send(coordinator, "deephit/model", site)
        site.next_block()
    coordinator.next_block()
    for site in sites:
        site.next_block()
        assert not list(site.folder.glob("home/approvals/*"))
    assert all(party.finished for party in (coordinator, *sites))
    assert (
        json.loads((tmp_path / "validation/results.json").read_text())["validation"]["c_index"]["value"] > 0.7
    )


def test_the_pages_on_adfed_and_genes_lead_to_one_model_at_every_peer(reader, tmp_path):
    enroller, peers = reader("docs/coordinator-guide.md", tmp_path), []
    for number, name in enumerate(SITES):
        (folder := tmp_path / name).mkdir()
        outcome = expression_study(folder).partition("[expression]")[0]
        tables = blocks("docs/gene-expression.md", "toml") + blocks("docs/adfed.md", "toml")
        (folder / "study.toml").write_text(outcome + "".join(tables))
        samples(300)[number::3].to_csv(folder / "patients.csv", index=False)
        peers.append(reader("docs/adfed.md", folder, name, f"localhost:{free_port()}"))
    enroller.skip()
    enrol(enroller, peers, peers=True)
    for peer in peers:
        peer.next_block()
    for peer in peers:
        peer.started[0].ends()
        assert not list(peer.folder.glob("home/cohorts/*"))
        assert peer.finished
    assert len({(peer.folder / "results/genes.csv").read_text() for peer in peers}) == 1

    folder = peers[0].folder
    table = pd.read_csv(folder / "patients.csv")
    table.set_index("id")[GENES].T.to_csv(folder / "expression.csv")
    table.drop(columns=GENES).to_csv(folder / "patients.csv", index=False)
    (folder / "sets.gmt").write_text("\t".join(["planted", "", *PLANTED]))
    user = reader("docs/gene-expression.md", folder)
    user.next_block()
    user.next_block()
    assert user.finished
    assert pd.read_csv(folder / "enrichment.csv").gene_set.tolist() == ["planted"]


def test_the_example_study_and_mapping_fit_the_demo_table(tmp_path):
    cli("fedsurv", "demo-data", tmp_path)
    [study], [mapping] = blocks("docs/study-file.md", "toml"), blocks("docs/tables.md", "toml")
    (tmp_path / "example.toml").write_text(study)
    (tmp_path / "mapping.toml").write_text(mapping)
    cli("fedsurv-site", "check", tmp_path / "example.toml", tmp_path / "patients.csv")

    frame = pd.read_csv(tmp_path / "patients.csv")
    local = frame.assign(sex=frame.sex.map({"M": 1, "F": 2}), creatinine=(frame.creatinine / 0.0113).round(1))
    local.rename(columns={"age": "Alter"}).to_csv(tmp_path / "local.csv", sep=";", decimal=",", index=False)
    check = ("fedsurv-site", "check", tmp_path / "study.toml")
    mapped = cli(*check, tmp_path / "local.csv", "--mapping", tmp_path / "mapping.toml").out
    assert mapped.splitlines()[1:] == cli(*check, tmp_path / "patients.csv").out.splitlines()[1:]


@pytest.mark.parametrize(
    ("page", "schemas"),
    [
        ("study-file.md", [Study, About, Outcome, Numeric, *METHODS.values()]),
        ("gene-expression.md", [Expression]),
        ("site-guide.md", [Policy]),
        ("tables.md", [Mapping]),
    ],
)
def test_every_key_is_documented(page, schemas):
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", (ROOT / "docs" / page).read_text()))))
    assert {key for schema in schemas for key in schema.model_fields} - named <= {"format"}


def test_every_command_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    groups = [typer.main.get_command(app) for app in (server_app, site_app)]
    names = [name for group in (*groups, groups[0].commands["federation"]) for name in group.commands]
    assert len(names) > 25
    assert not [name for name in names if not re.search(rf"`(federation )?{name}\b", page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_the_page_of_all_that_can_leave_lists_every_query():
    def kinds_of(parent):
        return [kind for child in parent.__subclasses__() for kind in (child, *kinds_of(child))]

    page = (ROOT / "docs/what-leaves.md").read_text()
    listed = {
        (kind, text.lower(), form)
        for kind, text, form in re.findall(r"\| `(.*?)` \| (.*?) \| (.*?) \|", page)
    }
    assert listed == {
        (each.kind, each.sentence.lower(), "Sum" if each.summed else "One site")
        for each in kinds_of(Disclosure)
        if hasattr(each, "kind")
    }


def test_the_architecture_names_files_that_exist():
    folder, named = None, []
    for line in (ROOT / "docs/architecture.md").read_text().splitlines():
        if heading := re.match(r"\| In `(.*?)`", line):
            folder = ROOT / heading[1]
        elif not line:
            folder = None
        elif folder:
            named += [folder / name for name in re.findall(r"`([\w/]+(?:\.py|/))`", line)]
    assert len(named) > 25
    assert not [path for path in named if not path.exists()]

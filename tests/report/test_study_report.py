import base64
import csv
import io
import json
import runpy
import shutil
import subprocess
from xml.sax.saxutils import escape

import numpy as np
import pytest
from lxml import etree, html
from PIL import Image

from mmdet_diou.cli.report import report as print_report
from mmdet_diou.datasets.shapes import generate
from mmdet_diou.errors import UserError
from mmdet_diou.report import latex
from mmdet_diou.report.study_report import report, write_report
from mmdet_diou.report.study_verdict import verdict
from mmdet_diou.report.tables import Row, Table
from mmdet_diou.study.job import Failure
from mmdet_diou.study.results import load_study
from tests.study.support import Pretend, run_study

MARKUP, FORMULA, OWN_LOSS = "<b>&_%", "=1+1", "[red]$x^$|<i>"
PIXELS_OFF = {"mse": 1.5, "ciou": 0.1, "iou": 1.5, OWN_LOSS: 8.0}

STUDY = f"""
base = "yolov3_mse_mini"
losses = ["mse", "iou", "ciou", {OWN_LOSS!r}]
own_losses = {{{OWN_LOSS!r}: dict(type="mmdet.EIoULoss")}}
seeds = 5
metrics = ["iou", "giou"]
published = [
    dict(source="A paper", reported_images=12, columns=["AP"],
         rows={{"ciou": [49.2], "ciou+diou": [49.32]}})
]
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = generate(tmp_path_factory.mktemp("shapes"), train=16, test=12)
    files = list(folder.glob("Annotations/*.xml"))
    names = sorted({name.text for path in files for name in etree.parse(path).iter("name")})
    for path in files:
        text = path.read_text()
        for old, new in zip(names, (MARKUP, FORMULA), strict=False):
            text = text.replace(f"<name>{old}<", f"<name>{escape(new)}<")
        path.write_text(text)
    return folder


@pytest.fixture(scope="module")
def study(data, tmp_path_factory):
    place = tmp_path_factory.mktemp("study")
    (place / "mine.py").write_text(STUDY)
    launcher = Pretend(lambda run: PIXELS_OFF[run.training.loss])
    request = dict(study=place / "mine.py", data=data, work_dir=place / "out")
    run_study(launcher, **request, tune={"weight": [1, 2]}, tune_only=True)
    run_study(launcher, **request, sweep_nms=True)
    for job in launcher.jobs:
        history = [{"epoch": 1, "loss": 2}, *({"epoch": n, "loss": 1, "AP": 0.5} for n in (2, 3))]
        (job.folder.run_dir(job.run) / "history.json").write_text(json.dumps(history))
    # Tuned weights are not the paper's setting, so the study has dropped its figures.
    plan = json.loads((stored := place / "out" / "study.json").read_text("utf-8"))
    plan["published"] = [runpy.run_path(str(place / "mine.py"))["published"][0]]
    stored.write_text(json.dumps(plan))
    write_report(load_study(place / "out"))
    return place / "out"


@pytest.fixture(scope="module")
def results(study):
    return json.loads((study / "results.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def page(study):
    return html.fromstring((study / "report.html").read_text("utf-8"))


def read_csv(path):
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8"))))


def mean_ap(results, loss):
    return np.mean([r["AP"] for r in results["runs"] if (r["loss"], r["nms"]) == (loss, "plain")])


def test_json_holds_the_runs_and_keeps_the_sweeps_apart(results):
    assert results["format_version"] == 1
    assert len(results["runs"]) == 5 * 5
    assert {"loss", "seed", "nms", "AP", "AP50", "AP75", "AP_giou"} <= results["runs"][0].keys()
    assert (len(results["weight_sweep"]), len(results["nms_sweep"])) == (8, 12)
    assert {MARKUP, FORMULA} <= results["runs"][0]["per_class"].keys()


def test_the_verdict_says_each_outcome(results):
    lead, rest = verdict(results)
    assert lead.startswith("Use CIoU") and lead.endswith(").")
    assert f"{lead} {rest}" == results["answer"]


def test_every_format_has_the_same_figures(study, results, page, capsys):
    ours, baseline = mean_ap(results, "ciou"), mean_ap(results, "mse")
    gain = 100 * (ours / baseline - 1)
    print_report([study])
    texts = [capsys.readouterr().out, page.text_content()]
    texts += [(study / name).read_text("utf-8") for name in ("results.md", "results.tex")]
    for text in texts:
        for expected in (f"{100 * ours:.2f}", f"+{gain:.2f}", "CIoU (D)", "49.20", "49.32"):
            assert expected in text
    row = read_csv(study / "results.csv")[2]
    assert (row["loss"], row["nms"], row["verdict"]) == ("ciou", "plain", "better")
    assert float(row["AP"]) == pytest.approx(100 * ours, abs=1e-4)
    assert float(row["AP_relative_improvement"]) == pytest.approx(gain, abs=1e-4)
    assert OWN_LOSS in texts[0]


def test_names_stay_text(study, page):
    from markdown_it import MarkdownIt  # rich's dependency

    rendered = MarkdownIt().enable("table").render((study / "results.md").read_text("utf-8"))
    for document in (page, html.fromstring(rendered)):
        cells = {cell.text_content() for cell in document.iter("td", "th")}
        assert {MARKUP, FORMULA, OWN_LOSS} <= cells
        assert not list(document.iter("b", "i"))
    assert {MARKUP, f"'{FORMULA}"} <= {row["class"] for row in read_csv(study / "per_class.csv")}
    source = (study / "results.tex").read_text("utf-8")
    assert r"\textless{}b\textgreater{}\&\_\% & " in source
    assert source.isascii()


@pytest.fixture(scope="module")
def joined(study, data, tmp_path_factory):
    """With a second detector, in which CIoU loses and a row has a TeX name."""
    place = tmp_path_factory.mktemp("joined")
    (place / "other.py").write_text(
        'base = "ssd_mse_mini"\nlosses = ["mse", "ciou", "giou"]\ntex = dict(ciou=r"$L_{CIoU}$")'
    )
    launcher = Pretend(lambda run: 8.0 if run.training.loss == "ciou" else 1.0)
    run_study(launcher, study=place / "other.py", data=data, work_dir=place / "ssd")
    return report(study, place / "ssd", out=place / "both")


def test_a_joined_table_has_each_studys_figures_and_verdicts(joined, results):
    rows = {row["row"]: row["verdicts"] for row in joined.results["rows"]}
    assert rows["ciou"] == {"mine": "better", "other": "worse"}
    assert list(rows["giou"]) == ["other"]
    assert joined.results["answer"].startswith("No row is shown to beat the baseline in both")
    lines = (joined.folder / "results.tex").read_text("utf-8").splitlines()
    (ciou,) = (line for line in lines if line.startswith("$L_{CIoU}$ &"))
    cells = ciou.split(" & ")
    assert cells[1].startswith(rf"\textbf{{$\uparrow$ {100 * mean_ap(results, 'ciou'):.2f}")
    assert "downarrow" in cells[3] and "textbf" not in cells[3]
    assert any(line.startswith("$L_{CIoU}$ (D) &") for line in lines)
    assert {r"\label{tab:studies}", r"\toprule"} <= set(lines)
    sheet = read_csv(joined.folder / "results.csv")
    assert [line["study"] for line in sheet] == ["mine"] * 5 + ["other"] * 4
    page = html.fromstring((joined.folder / "report.html").read_text("utf-8"))
    assert OWN_LOSS in page.text_content() and not list(page.iter("b", "i"))


def test_a_report_replaces_no_file_but_its_own(joined, study, tmp_path):
    other = joined.folder.parent / "ssd"
    (tmp_path / "results.tex").write_text("mine")
    for out, cause in ((tmp_path, "would overwrite"), (study, "holds a study")):
        with pytest.raises(UserError, match=cause):
            report(study, other, out=out)
    assert (tmp_path / "results.tex").read_text() == "mine"
    with pytest.raises(UserError, match="named twice"):
        report(study, study, out=tmp_path / "new")


def test_figures_are_also_saved_for_a_paper(study):
    names = ["by_epoch", "by_threshold", "intervals", "localisation", "nms_sweep", "tuned_1"]
    files = sorted((study / "figures").iterdir())
    assert [file.name for file in files] == [f"{name}.pdf" for name in names]
    for content in (file.read_bytes() for file in files):
        assert content.startswith(b"%PDF") and b"/Type3" not in content


def test_a_varied_key_gets_rows_and_a_curve(data, tmp_path):
    vary = {"optim_wrapper.optimizer.lr": [0.001, 0.01]}
    run_study(Pretend(), data=data, work_dir=tmp_path, losses=["mse"], seeds=2, vary=vary)
    report(tmp_path)
    assert (tmp_path / "figures/varied_1.pdf").is_file()
    assert len({line["row"] for line in read_csv(tmp_path / "results.csv")}) == 2


def test_a_table_too_wide_for_a_page_is_cut_between_its_groups():
    header = ["Loss", *["AP", "AP75"] * 4]
    table = Table("T", header, [Row(["α-CIoU", *["50.28 ± 0.91"] * 8])], "k", list("abcd"))
    source = latex.to_latex(table)
    assert source.count(r"$\alpha$-CIoU") == source.count(r"\begin{table}") == 2
    assert source.count("50.28") == 8 and source.count("multicolumn{2}") == 4


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_booktabs_alone_and_fits_the_page(study, joined, tmp_path):
    for name, folder in (("one", study), ("both", joined.folder)):
        shutil.copy(folder / "results.tex", tmp_path / f"{name}.tex")
    source = r"\documentclass{article}\usepackage{booktabs}"
    source += r"\begin{document}\input{one}\input{both}\end{document}"
    done = subprocess.run(["pdflatex", "-halt-on-error", source], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout
    assert b"Overfull" not in done.stdout and b"multiply" not in done.stdout


def test_the_page_is_whole_and_stands_alone(page):
    assert page.xpath("//*[@id]/@id") == [
        *("verdict", "intervals", "scores", "why", "tuning", "nms-sweep"),
        *("pictures", "nms-pictures", "repeat"),
    ]
    assert not page.xpath("//script | //link | //*[@href]")
    kinds = []
    for source in page.xpath("//@src"):
        kind, content = source.split(";base64,")
        content = io.BytesIO(base64.b64decode(content))
        etree.parse(content) if "svg" in kind else Image.open(content).load()
        kinds.append(kind)
    assert kinds.count("data:image/svg+xml") == 6
    # Three images under the truth and four losses, and three pairs for NMS.
    assert kinds.count("data:image/jpeg") == 3 * 5 + 3


def test_one_seed_and_a_failure_are_said_plainly(data, tmp_path, capsys):
    launcher = Pretend(
        failure=lambda run: Failure("NaN [/x]") if run.training.loss == "iou" else None
    )
    run_study(launcher, data=data, work_dir=tmp_path, losses=["mse", "iou", "giou"], seeds=1)
    print_report([tmp_path])
    said = capsys.readouterr().out
    assert "NaN [/x]" in said
    assert any(line.split()[:1] == ["IoU"] and "failed" in line for line in said.splitlines())


def test_a_study_whose_runs_all_failed_has_a_report(data, tmp_path):
    run_study(Pretend(failure=lambda run: Failure("<no>")), data=data, work_dir=tmp_path, seeds=1)
    assert len(write_report(load_study(tmp_path))["failed"]) == 5
    assert "&lt;no&gt;" in (tmp_path / "report.html").read_text("utf-8")


def test_a_report_needs_neither_the_data_nor_the_folders_old_place(data, tmp_path):
    own_data = shutil.copytree(data, tmp_path / "data")
    before = run_study(Pretend(), data=own_data, work_dir=tmp_path / "a", losses=["mse"], seeds=1)
    shutil.rmtree(own_data)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert write_report(load_study(moved)) == before
    assert "is gone" in (moved / "report.html").read_text("utf-8")

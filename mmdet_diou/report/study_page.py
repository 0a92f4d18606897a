"""``report.html``: one file that needs no network and no script."""

import base64
from pathlib import Path

import jinja2

from mmdet_diou.report import study_pictures, study_tables
from mmdet_diou.report.study_charts import Charts, History
from mmdet_diou.report.study_verdict import cautions, verdict
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.plan import Plan
from mmdet_diou.study.results import Record


def render_page(folder: StudyFolder, plan: Plan, results: Record) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = lambda text: _data_uri("image/svg+xml", text.encode())
    environment.filters["jpeg"] = lambda content: _data_uri("image/jpeg", content)
    environment.filters["label"] = lambda name: study_tables.row_label({"loss": name})
    truth = folder.read_truth()
    pictures = study_pictures.Pictures(folder, plan, truth)
    made_with = (
        ", ".join([*(" ".join(item) for item in run["versions"].items()), run["device"]])
        for run in results["runs"]
    )
    return environment.get_template("study_page.html").render(
        plan=plan,
        results=results,
        data_name=Path(plan.data).name if plan.data else None,
        truth=truth,
        verdict=verdict(results),
        cautions=cautions(results),
        tables=study_tables,
        charts=Charts(results),
        histories=_histories(folder, plan),
        gallery=pictures.losses_side_by_side(),
        nms_gallery=pictures.nms_side_by_side(),
        score_threshold=study_pictures.SCORE_THRESHOLD,
        made_with=list(dict.fromkeys(made_with)),
    )


def _histories(folder: StudyFolder, plan: Plan) -> dict[str, list[History]]:
    histories: dict[str, list[History]] = {}
    for run in plan.runs():
        scored = [entry for entry in folder.read_history(run) if entry.get("AP") is not None]
        if scored and not folder.missing(run, [plan.plain_nms]):
            histories.setdefault(run.loss.name, []).append(scored)
    return histories


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"

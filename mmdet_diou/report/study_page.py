"""``report.html``: one file that needs no network and no script."""

import base64
from pathlib import Path

import jinja2

from mmdet_diou.report import study_pictures, study_tables
from mmdet_diou.report.study_charts import Charts, History
from mmdet_diou.report.study_verdict import cautions, verdict
from mmdet_diou.study.results import Study


def render_page(study: Study) -> str:
    plan, results, truth = study.plan, study.results, study.truth
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = lambda text: _data_uri("image/svg+xml", text.encode())
    environment.filters["jpeg"] = lambda content: _data_uri("image/jpeg", content)
    pictures = study_pictures.Pictures(study)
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
        histories=_histories(study),
        gallery=pictures.losses_side_by_side(),
        nms_gallery=pictures.nms_side_by_side(),
        score_threshold=study_pictures.SCORE_THRESHOLD,
        made_with=list(dict.fromkeys(made_with)),
    )


def _histories(study: Study) -> dict[str, list[History]]:
    histories: dict[str, list[History]] = {}
    for row in study.plan.trained_rows:
        for run in study.finished(row):
            epochs = study.history(row.name, run.seed)
            if scored := [entry for entry in epochs if entry.get("AP") is not None]:
                histories.setdefault(row.name, []).append(scored)
    return histories


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"

"""A study's ``report.html``."""

from pathlib import Path

from mmdet_diou.evaluation import ERROR_TYPES
from mmdet_diou.report import pages, study_pictures, study_tables
from mmdet_diou.report.study_charts import Chart, History
from mmdet_diou.report.study_verdict import cautions, verdict
from mmdet_diou.study.results import Study


def render_page(study: Study, charts: dict[str, Chart]) -> str:
    plan, results = study.plan, study.results
    pictures = study_pictures.Pictures(study)
    made_with = (
        ", ".join([*(" ".join(item) for item in run["versions"].items()), run["device"]])
        for run in results["runs"]
    )
    return pages.render(
        "study.html",
        plan=plan,
        results=results,
        data_name=Path(plan.data).name if plan.data else None,
        verdict=verdict(results),
        cautions=cautions(results),
        tables=study_tables,
        charts=charts,
        error_types=ERROR_TYPES,
        gallery=pictures.losses_side_by_side(),
        nms_gallery=pictures.nms_side_by_side(),
        score_threshold=study_pictures.SCORE_THRESHOLD,
        made_with=list(dict.fromkeys(made_with)),
    )


def scored_epochs(study: Study) -> dict[str, list[History]]:
    histories: dict[str, list[History]] = {}
    for row in study.plan.trained_rows:
        for run in study.finished(row):
            epochs = study.history(row.name, run.seed)
            if scored := [entry for entry in epochs if entry.get("AP") is not None]:
                histories.setdefault(row.name, []).append(scored)
    return histories

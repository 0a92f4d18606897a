"""A study's results in plain words."""

from mmdet_diou.report.study_tables import row_label
from mmdet_diou.study.results import Record

_UNLEARNT_AP50 = 0.25


def verdict(results: Record) -> list[str]:
    """The answer, its most important sentence first."""
    if not results["runs"]:
        return ["No run has been scored on the reported split."]
    return [results["answer"]]


def cautions(results: Record) -> list[str]:
    """What a reader should know before relying on the verdict."""
    notes = [
        f"Failed: {row_label(run)}, weight {run['weight']:g}, seed {run['seed']}"
        f"{' of the sweep' if run['tuning'] else ''}. {run['cause']}"
        for run in results["failed"]
    ]
    runs = results["runs"]
    if pending := len(results["pending"]):
        notes.append(f"{pending} run(s) have not finished. `mmdet-diou ablate` does what is left.")
    notes += results["notes"]
    if runs and max(run["AP50"] for run in runs) < _UNLEARNT_AP50:
        notes.append(
            f"No run reached an AP50 of {_UNLEARNT_AP50:.0%}, so this says little about the "
            "losses. Train for longer; photographs need a _small study rather than a _mini one."
        )
    if any(
        (run["versions"], run["device"]) != (runs[0]["versions"], runs[0]["device"]) for run in runs
    ):
        notes.append("The runs were not all made with the same package versions and device.")
    for row in {row["loss"]: row for row in results["summary"] if row["seeds"]}.values():
        swept = [
            point["weight"] for point in results["weight_sweep"] if point["loss"] == row["loss"]
        ]
        if len(swept) > 1 and row["weight"] in (min(swept), max(swept)):
            notes.append(
                f"The weight of {row['loss_label']}, {row['weight']:g}, is at an "
                "end of its sweep: a better one may lie beyond."
            )
    return notes

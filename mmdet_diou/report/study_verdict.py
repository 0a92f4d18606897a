"""A study's results in plain words."""

from mmdet_diou.evaluation.statistics import BETTER, WITHIN_NOISE, WORSE
from mmdet_diou.report.study_tables import figure_label, percent, row_label
from mmdet_diou.study.results import Record

_UNLEARNT_AP50 = 0.25
_RELATIONS = {
    BETTER: "better than",
    WORSE: "worse than",
    WITHIN_NOISE: "within noise of",
    None: "not judged, until all seeds have finished, against",
}


def verdict(results: Record) -> list[str]:
    """The answer, its most important sentence first."""
    key, comparisons = results["verdict_on"], results["comparisons"]
    scored = [row for row in results["summary"] if row[key]]
    if not scored:
        return ["No run has been scored on the reported split."]
    best = max(scored, key=lambda row: row[key]["mean"])
    score = f"{figure_label(key)}, {percent(best[key]['mean'])}"
    if len(results["summary"]) == 1:
        return [f"{row_label(best)} is the only row ({score}), so there is nothing to compare."]
    if len(results["seeds"]) == 1:
        return [
            "One seed gives no verdict.",
            f"{row_label(best)} has the highest {score}, but that may be noise. "
            "Run again with --seeds 3: finished runs are kept.",
        ]
    groups: dict[tuple[str, str], list[str]] = {}
    for against in dict.fromkeys(row_label(each["against"]) for each in comparisons):
        for outcome, relation in _RELATIONS.items():
            groups[relation, against] = [
                row_label(each)
                for each in comparisons
                if each["verdict"] == outcome and row_label(each["against"]) == against
            ]
    sentences = [
        f"{_listed(names)} {'is' if len(names) == 1 else 'are'} {relation} {against}."
        for (relation, against), names in groups.items()
        if names
    ]
    if not comparisons:
        sentences = ["No verdict: the baseline and another row need scores for the same seeds."]
    return [*sentences, f"{row_label(best)} has the highest mean {score}."]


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
    if runs:
        # The evaluator's notes are the same for all runs, but for how much COCO's cap cut.
        notes += max(runs, key=lambda run: run.get("detections_cut", 0))["notes"]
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
                f"The weight of {row_label({'loss': row['loss']})}, {row['weight']:g}, is at an "
                "end of its sweep: a better one may lie beyond."
            )
    return notes


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

"""A study's results in plain words."""

import re

from mmdet_diou.study.results import Record

_UNLEARNT_AP50 = 0.25


def verdict(results: Record) -> list[str]:
    """The answer, its most important sentence first."""
    if not results["runs"]:
        return ["No run has been scored on the reported split."]
    return lead_and_rest(results["answer"])


def lead_and_rest(answer: str) -> list[str]:
    return re.split(r"(?<=\.) ", answer, maxsplit=1)


def cautions(results: Record) -> list[str]:
    """What a reader should know before relying on the verdict."""
    failed: dict[str, list[str]] = {}
    for run in results["failed"]:
        sweep = " of the sweep" if run["tuning"] else ""
        name = f"{run['label']}, weight {run['weight']:g}, seed {run['seed']}{sweep}"
        failed.setdefault(run["cause"], []).append(name)
    notes = [f"Failed: {'; '.join(names)}. {cause}" for cause, names in failed.items()]
    runs = results["runs"]
    if pending := len(results["pending"]):
        notes.append(f"{pending} run(s) have not finished. `mmdet-diou ablate` does what is left.")
    notes += results["notes"]
    if runs and max(run["AP50"] for run in runs) < _UNLEARNT_AP50:
        notes.append(
            f"No run reached an AP50 of {_UNLEARNT_AP50:.0%}, so this says little about the "
            "losses. Train for longer; photographs need a _lite or _small study, not a _mini one."
        )
    if any(
        (run["versions"], run["device"]) != (runs[0]["versions"], runs[0]["device"]) for run in runs
    ):
        notes.append("The runs were not all made with the same package versions and device.")
    return [*notes, *_at_an_end(results["tuning"])]


def _at_an_end(trials: list[Record]) -> list[str]:
    ends: dict[str, list[str]] = {}
    for chosen in (trial for trial in trials if trial["chosen"]):
        for key, value in chosen["tuned"].items():
            tried = {
                str(t["tuned"][key]): t["tuned"][key] for t in trials if t["row"] == chosen["row"]
            }
            is_range = len(tried) > 1 and all(type(v) in (int, float) for v in tried.values())
            if is_range and value in (min(tried.values()), max(tried.values())):
                ends.setdefault(key, []).append(f"{chosen['label']} ({value:g})")
    return [
        f"The tuned {key} is at an end of its sweep, so a better one may lie beyond: "
        f"{', '.join(rows)}."
        for key, rows in ends.items()
    ]

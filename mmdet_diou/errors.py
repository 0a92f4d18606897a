"""Mistakes of the user's, which the command line reports in one message with exit status 2."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message names the file or key, and the cure."""


class NoRunCanGoOn(UserError):
    """A mistake that each run of a study would meet, so the first one ends the study."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped ``name`` to the nearest known one, or lists them."""
    by_folded = {candidate.casefold(): candidate for candidate in sorted(known)}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    names = list(by_folded.values())
    return f"Known: {', '.join(names[:20]) or 'none'}{', …' if len(names) > 20 else ''}."


class Diverged(RuntimeError):
    """Training met a value that is not finite, and stopped before it could be saved."""

    def __str__(self) -> str:
        what, step, work_dir = self.args
        return (
            f"Training diverged at step {step + 1}: {what}. The checkpoints in {work_dir} are from "
            "before that. Lower the learning rate or loss_weight, or clip the gradient."
        )

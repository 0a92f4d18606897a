"""How every command parses its options."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from mmdet_diou.errors import UserError


class StrictCommand(TyperCommand):
    """Refuses an option that is given twice, whose first value the parser would drop."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(given).items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or is_switch):
                names = " or ".join((*option.opts, *option.secondary_opts))
                raise UserError(f"{names} is given {count} times, and takes one value. Keep one.")
        return super().parse_args(ctx, args)

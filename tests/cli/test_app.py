import pytest
import typer
from typer.testing import CliRunner

from mmdet_diou.cli.app import app
from mmdet_diou.errors import UserError

OPTIONS = [
    (name, option)
    for name, command in typer.main.get_command(app).commands.items()
    for option in command.params
    if option.opts[0].startswith("--") and not option.multiple
]


def test_no_option_that_is_given_twice_is_dropped():
    refused = 0
    for name, option in OPTIONS:
        flag = option.opts[0]
        words = [flag, *option.secondary_opts] if option.is_flag else [flag, "1", f"{flag}=2"]
        if len(words) > 1:
            with pytest.raises(UserError, match=f"{flag}.* is given 2 times"):
                CliRunner().invoke(app, [name, *words], catch_exceptions=False)
            refused += 1
    assert refused > 30

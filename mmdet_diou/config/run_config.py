"""mmengine's config, which also knows what its user set."""

import copy
from typing import Any

from mmengine.config import Config

from mmdet_diou.config.nested import is_under
from mmdet_diou.config.text import render


class RunConfig(Config):
    """A config as :func:`load.load_config` gives it.

    Copies and pickles keep these attributes; the config's text does not.

    Attributes:
        user_keys: The dotted keys that the user set, in a file or in ``--cfg-options``.
        option_keys: Those of them that ``--cfg-options`` set.
        presets: The names of the shipped configs that this one is, or inherits.
        reading_notes: What the user should be told about how their config was read.
    """

    user_keys: frozenset[str] = frozenset()
    option_keys: frozenset[str] = frozenset()
    presets: tuple[str, ...] = ()
    reading_notes: tuple[str, ...] = ()

    def set_attributes(self, **attributes: Any) -> None:
        """An assignment would make a key of the config instead."""
        self.__dict__.update(attributes)

    def set_by_user(self, key: str) -> bool:
        """Whether the user set ``key``, or anything below it."""
        return any(is_under(each, key) for each in self.user_keys)

    @property
    def pretty_text(self) -> str:
        """mmengine's own runs a slow formatter, and is asked for at every checkpoint."""
        return render(self.to_dict())

    def copy(self) -> "RunConfig":
        return copy.deepcopy(self)

    def __getstate__(self) -> Any:
        return vars(self)

    def __setstate__(self, state: Any) -> None:
        self.set_attributes(**state)

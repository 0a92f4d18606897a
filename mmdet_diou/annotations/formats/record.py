"""All that the rest of the package knows of a format of annotations."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    name: str
    protocol: str  # by which it is scored, unless another is asked for
    ignored: str  # its word for an object that need not be found
    # The number of its first class. None where its files give classes and images ids of their own.
    ids_from: int | None

    @property
    def has_ids(self) -> bool:
        return self.ids_from is None

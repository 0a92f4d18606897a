"""The splits that runs and studies of format version 1 stored by name.

That version made them from the images' names, where today's go by content. A name with ``@1`` after
it gives the images that it gave then, so that no old run is scored on what it trained on.
"""

SUFFIX = "@1"
# Its black and white for every image of more than 8 bits.
LEVELS = (0.0, 65535.0)


def stored_split(name: str) -> str:
    """Today's name for the split that format version 1 called ``name``."""
    return name.removesuffix(SUFFIX) + SUFFIX

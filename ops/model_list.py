"""What an operation is asked, and answers, to list the problems of a model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from .flags.values import Values


class ModelQuery(NamedTuple):
    # The fields of the JSON file of that name beside the config, or for None the config's.
    read: Callable[[str | None], Mapping[str, Any] | None]
    tp: int
    ep: int
    given: Mapping[str, Values]  # the command line's flags
    is_training: bool = False  # Whether the gradients' problems are listed too.


class ModelRow(NamedTuple):
    flags: Mapping[str, str]  # A format may have flags or values that the operation lacks.
    labels: Mapping[str, str]
    untouched_by: Collection[str] = ()  # of the command line's flags
    stored_as: str = ""  # the format, if the layer is quantized


# It raises BadValue. The second argument takes notices.
ModelRows = Callable[[ModelQuery, Callable[[str], None]], Sequence[ModelRow]]

"""What packed bytes hold, as one line of flags. Saved weights and exported graphs keep it."""

from collections.abc import Mapping

from ...errors import Refusal

# Raise it with any change to a released layout, and convert the old one's bytes when they are read.
LAYOUT_VERSION = "1"
_NAMES = ("n", "k", "A", "B", "scales", "scale_vec_size_k", "zero_points", "d_transform")
_LAYOUT = "layout"


def packed_line(texts: Mapping[str, str]) -> str:
    """`texts` are a problem's cells. Of its activation, only a gate's order of columns counts."""
    own = (f"{name}={texts[name]}" for name in _NAMES if name in texts)
    return " ".join([*own, f"{_LAYOUT}={LAYOUT_VERSION}"])


def packed_texts(line: str) -> dict[str, str]:
    texts = {name: value for name, _, value in (word.partition("=") for word in line.split())}
    unknown = [f"{name}={x}" for name, x in texts.items() if name not in (*_NAMES, _LAYOUT)]
    if (layout := texts.pop(_LAYOUT, None)) is None:
        raise Refusal(f"{line!r} describes no packed weight; make one with tileprof.pack")
    if unknown := unknown or [f"{_LAYOUT} {layout}"] * (layout != LAYOUT_VERSION):
        raise Refusal(f"a later tileprof packed this, with {unknown[0]}; upgrade to open it")
    return texts

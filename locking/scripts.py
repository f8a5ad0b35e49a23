import hashlib
import math
from importlib.resources import files
from typing import NamedTuple


class Script(NamedTuple):
    source: str
    digest: str


def load_script(*names: str) -> Script:
    """One script made of the named files under `lua/`, in order."""
    folder = files("locking") / "lua"
    source = "\n".join((folder / f"{name}.lua").read_text("utf-8") for name in names)
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


def milliseconds(seconds: float) -> int:
    """Rounded up, so that nothing happens early."""
    return max(0, math.ceil(seconds * 1000))

import math
from importlib.resources import files

from redis import Redis
from redis.commands.core import Script


def load_script(client: Redis, *names: str) -> Script:
    """One script made of the named files under `lua/`, in order."""
    folder = files("locking") / "lua"
    return client.register_script("\n".join((folder / f"{name}.lua").read_text("utf-8") for name in names))


def milliseconds(seconds: float) -> int:
    """Rounded up, so that nothing happens early."""
    return max(0, math.ceil(seconds * 1000))

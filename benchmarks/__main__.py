"""`python -m benchmarks [NAME ...]`"""

import sys
from importlib import import_module

from benchmarks.measuring import Unavailable

_QUICK = {
    "filters": "kernels",
    "receiver": "kernels",
    "narrow": "kernels",
    "soft_bits": "bits",
    "modulations": "modulations",
    "websocket": "interfaces",
    "latency": "interfaces",
    "startup": "interfaces",
    "batch": "batch",
    "clocks": "clocks",
}
_LONG = {
    "accuracy": "accuracy",
    "amplifiers": "amplifiers",
    "cancelling": "cancelling",
    "bit_errors": "bits",
    "coded_errors": "bits",
    "links": "links",
    "sweep": "sweep",
    "noise": "sweep",
    "satellites": "satellites",
    "fm_audio": "modulations",
    "surveys": "surveys",
    "overheads": "load",
    "paced": "load",
    "memory": "load",
    "sessions": "load",
    "neighbours": "load",
}


def main(names: list[str]) -> None:
    known = _QUICK | _LONG
    if not set(names) <= known.keys():
        sys.exit(f"Choose among {', '.join(known)}. Without a name, these run: {', '.join(_QUICK)}.")
    for name in names or _QUICK:
        try:
            getattr(import_module(f"benchmarks.{known[name]}"), name)()
        except Unavailable as reason:
            print(f"\n{name} was not run in full: {reason}")


if __name__ == "__main__":
    main(sys.argv[1:])

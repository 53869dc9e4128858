"""Value and gradient beside FEAX and torch-fem, each in a fresh process and at the best of its settings."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

# By name: the dimension, the components, and the cells along a side for 1e4 and 1e5 unknowns.
CASES = {"heat-2d": (2, 1, (99, 315)), "elasticity-3d": (3, 3, (14, 31))}
SETTINGS = {
    "jaxprec": ["default"],
    "feax": ["cholmod", "cholmod, reused", "jacobi", "amg"],
    "torchfem": ["direct", "jacobi", "amg"],
}


def run(python: str, limit: float, *arguments: object) -> dict[str, Any] | None:
    script = Path(__file__).with_name("contenders.py")
    try:
        command = [python, script, *map(str, arguments), str(time.time())]
        done = subprocess.run(command, capture_output=True, text=True, timeout=limit, check=True)
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError) as error:
        print(
            *arguments,
            "failed:",
            getattr(error, "returncode", "too slow"),
            str(error.stderr)[-200:],
            file=sys.stderr,
        )
        return None
    found = json.loads(done.stdout.splitlines()[-1])
    return found | {"setting": arguments[1], "cold": found["setup"] + found["first"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", default=sys.executable, help="a Python with feax[amg], torch-fem and scikit-sparse 0.5"
    )
    parser.add_argument("--limit", type=float, default=90, help="seconds for one setting")
    options = parser.parse_args()
    print("| Case | Unknowns | Package | Cold, s | Warm, s | Settings |\n" + "|---" * 6 + "|")
    for name, (dim, size, counts) in CASES.items():
        tried = SETTINGS
        for count in counts:
            expected, tried = None, dict(tried)
            for package, settings in tried.items():
                python = sys.executable if package == "jaxprec" else options.peers
                runs = [
                    own for s in settings if (own := run(python, options.limit, package, s, dim, size, count))
                ]
                if not runs:
                    continue
                expected = np.array(runs[0]["slopes"]) if expected is None else expected
                for own in runs:
                    np.testing.assert_allclose(own["slopes"], expected, atol=1e-4 * abs(expected).max())
                cold, warm = (min(runs, key=lambda own, key=key: own[key]) for key in ("cold", "warm"))
                tried[package] = [own["setting"] for own in runs if own["warm"] < 3 * warm["warm"]]
                cells = name, size * (count + 1) ** dim, package, f"{cold['cold']:.1f}", f"{warm['warm']:.3f}"
                print(
                    "|", " | ".join(map(str, cells)), f"| {cold['setting']}; {warm['setting']} |", flush=True
                )


if __name__ == "__main__":
    main()

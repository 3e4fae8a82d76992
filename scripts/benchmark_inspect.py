"""Times `inspect --variables` against TensorFlow's inspect_checkpoint, as whole processes in one run.

    python scripts/benchmark_inspect.py CHECKPOINT_PREFIX

Exits with 1 if ours takes more than a tenth of the peer's time, or if the two list different variables.
"""

import argparse
import re
import statistics
import subprocess
import sys
import time

MAX_RATIO = 0.1


def timed(arguments: list[str]) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, encoding="utf-8", check=True)
    return time.perf_counter() - started, done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    commands = {
        "inspect --variables": ["export_sdk", "inspect", options.checkpoint, "--variables"],
        "inspect_checkpoint": ["tensorflow.python.tools.inspect_checkpoint", f"--file_name={options.checkpoint}"],
    }
    # The first round only warms the disk cache. The two take turns, so that other load slows both alike.
    rounds = [[timed(command) for command in commands.values()] for _ in range(options.rounds + 1)]
    ours, peer = (statistics.median(one[side][0] for one in rounds[1:]) for side in range(2))
    our_names = {line.split("\t")[0] for line in rounds[0][0][1].splitlines()}
    peer_names = set(re.findall(r"^(\S+) \(DT_", rounds[0][1][1], re.MULTILINE))

    print("| Command | Median time | Variables |\n|---|---|---|")
    for label, seconds, names in zip(commands, (ours, peer), (our_names, peer_names), strict=True):
        print(f"| `{label}` | {seconds:.2f} s | {len(names)} |")
    print(f"\nRatio: {ours / peer:.3f} (at most {MAX_RATIO})")
    if our_names != peer_names:
        print(f"The lists differ in: {sorted(our_names ^ peer_names)[:10]}")
    return int(ours / peer > MAX_RATIO or our_names != peer_names)


if __name__ == "__main__":
    sys.exit(main())

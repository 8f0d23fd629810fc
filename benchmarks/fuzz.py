"""Damaged requests, tensors, tables and model files, sent for a set time to a server whose memory is capped."""

import argparse
import sys
import tempfile
from pathlib import Path

from common import print_table
from support.fuzz import Fuzzer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        fuzzer = Fuzzer(Path(scratch, "models"), args.seed)
        statuses, failures = fuzzer.run(seconds=args.seconds)
        errors = [line for line in fuzzer.server.log.read_text().splitlines() if '"level":"info"' not in line]
    rows = []
    for name, counts in statuses.items():
        class_counts = [
            sum(n for status, n in counts.items() if status // 100 == status_class) for status_class in (2, 4)
        ]
        rows.append([name, *class_counts, sum(failure[1] == name for failure in failures)])
    print_table(["reader", "accepted", "rejected", "5xx, crash or hang"], rows)
    for line in (*failures, *errors):
        print(line, file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())

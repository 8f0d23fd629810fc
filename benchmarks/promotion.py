"""How often a simulated retraining goes live.

    python benchmarks/promotion.py [--runs 200] [--ensemble]

Each run trains a live version and its successors on 3,000 rows. They are single networks, unless `--ensemble` is given.
"""

import argparse

import numpy as np

from common import print_table
from support.promotion import SCENARIOS, simulate_promotions


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--ensemble", action="store_true")
    args = parser.parse_args()
    runs = [simulate_promotions(seed, population=args.ensemble) for seed in range(args.runs)]
    rows = []
    for scenario in SCENARIOS:
        activated, auc_changes = np.array([run[scenario] for run in runs]).T
        rows.append([scenario, f"{auc_changes.mean():+.3f}", f"{activated.sum():.0f} of {args.runs}"])
    networks = "default models" if args.ensemble else "single networks"
    print_table([f"new version ({networks})", "change in true AUC", "went live"], rows)


if __name__ == "__main__":
    main()

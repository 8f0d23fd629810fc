"""The memory that a request without a key uses near its size limit, beside what the server reserved for it.

python benchmarks/memory.py [CASE ...]
"""

import sys
import tempfile
from pathlib import Path

from common import print_table
from support.memory_usage import CASES, measure_case


def main():
    usages = {}
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as directory:
            usages[case] = measure_case(Path(directory, "models"), case, 0.95)
    rows = [
        [case, f"{usage.row_count:,}", usage.status, usage.reserved_bytes >> 20, usage.used_bytes >> 20]
        for case, usage in usages.items()
    ]
    print_table(["request", "rows", "status", "reserved MiB", "used MiB"], rows)
    sys.exit(any(usage.status != 200 or usage.used_bytes > usage.reserved_bytes for usage in usages.values()))


if __name__ == "__main__":
    main()

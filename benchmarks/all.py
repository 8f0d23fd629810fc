"""Runs the benchmarks one after another, and writes their tables into the manual.

python benchmarks/all.py [NAME ...]     # only the scripts of these names
"""

import re
import subprocess
import sys
import time

from common import ROOT

# In the manual, a comment holds a benchmark's command, and its output follows up to the next comment.
OUTPUT_BLOCK = re.compile(r"^<!-- (?P<command>(?P<name>\w+)\.py.*?) -->\n(?P<output>.*?)<!-- end -->", re.M | re.S)


def rewrite_tables(page, command):
    """Whether the command succeeded. If it failed, its old tables stay."""
    print(f"{command}:", flush=True)
    script, *arguments = command.split()
    argv = [sys.executable, f"benchmarks/{script}", *arguments]
    started = time.monotonic()
    result = subprocess.run(argv, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    print(f"{result.stdout}took {time.monotonic() - started:.0f} s\n", flush=True)
    if result.returncode:
        return False
    text = page.read_text()
    start, end = next(block.span("output") for block in OUTPUT_BLOCK.finditer(text) if block["command"] == command)
    page.write_text(f"{text[:start]}\n{result.stdout.strip()}\n\n{text[end:]}")
    return True


def main():
    blocks = [
        (page, block) for page in sorted(ROOT.glob("docs/*.md")) for block in OUTPUT_BLOCK.finditer(page.read_text())
    ]
    names = {block["name"] for _, block in blocks}
    selected = set(sys.argv[1:]) or names
    if selected - names:
        sys.exit(f"expected some of {', '.join(sorted(names))}, found {', '.join(sorted(selected - names))}")
    failed = [
        block["command"]
        for page, block in blocks
        if block["name"] in selected and not rewrite_tables(page, block["command"])
    ]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()

"""Imports every module of the package, and the GPU benchmark, to check that they load on this interpreter."""

from importlib import import_module
from pathlib import Path

import bernoullinet
import support.cuda  # noqa: F401  (imports the CUDA modules, on the emulator where there is no GPU)

package_directory = Path(bernoullinet.__file__).parent
for path in sorted(package_directory.rglob("*.py")):
    import_module(".".join(path.relative_to(package_directory.parent).with_suffix("").parts).removesuffix(".__init__"))
import_module("gpu")

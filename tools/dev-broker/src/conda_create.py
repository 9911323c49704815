"""Usage: conda_create.py PREFIX PACKAGE...

Installs packages from conda-forge with py-rattler, on a machine that has no micromamba.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def create(prefix: str, packages: list[str], downloads: Path) -> None:
    records = await solve(
        ["conda-forge"],
        packages,
        gateway=Gateway(cache_dir=downloads / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


with tempfile.TemporaryDirectory() as directory:
    asyncio.run(create(sys.argv[1], sys.argv[2:], Path(directory)))

"""Run pytest on the code that systems other than Linux use: `python -m tests.portable ARGS`.

It runs in a second environment, with this one's packages, whose Python loads `like_macos` as it starts. So every
process of a hive takes that path, whatever variables a test gives it.
"""

import os
import sys
import sysconfig
import venv
from pathlib import Path

folder = Path(sys.prefix, "portable")
venv.create(folder, clear=True, symlinks=True)
packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
(packages / "like_macos.py").symlink_to(Path(__file__).with_name("like_macos.py").resolve())
(packages / "portable.pth").write_text(f"import like_macos, site; site.addsitedir({sysconfig.get_path('purelib')!a})\n")
python = folder / "bin" / "python"
os.execv(python, [python, "-m", "pytest", *sys.argv[1:]])

"""Leave out the packages for search by meaning on a system that cannot install them.

onnxruntime has no source release, so where it has no wheel the whole install would fail. A marker can tell the
processor and the Python, but not musl from glibc, or an old macOS from a new one. The building Python's wheel tags can.
"""

import os
from collections.abc import Iterable
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import Tag, sys_tags

# The oldest systems that onnxruntime has wheels for, each with the newest Python that they serve.
WHEELS = {
    "manylinux_2_27_x86_64": 314,
    "manylinux_2_27_aarch64": 314,
    "macosx_14_0_arm64": 314,
    "macosx_13_0_arm64": 313,
    "macosx_13_0_x86_64": 313,
}
# As much of that as a marker can say, for a wheel that is built on one machine and installed on another.
MARKER = (
    "python_version < '3.15' and platform_machine in 'x86_64 aarch64 arm64' and (sys_platform == 'linux' or "
    "sys_platform == 'darwin' and (platform_machine == 'arm64' or python_version < '3.14'))"
)


def has_wheel(tags: Iterable[Tag]) -> bool:
    known = {(f"cp{python}", platform) for platform, newest in WHEELS.items() for python in range(311, newest + 1)}
    return any((tag.interpreter, tag.platform) in known for tag in tags if tag.abi.startswith("cp"))


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        wanted = has_wheel(sys_tags()) and not os.environ.get("HIVE_KEYWORDS_ONLY")
        meaning = metadata["optional-dependencies"]["meaning"] if wanted else []
        metadata["dependencies"] = [*self.config["dependencies"], *(f"{one}; {MARKER}" for one in meaning)]

"""Compiles the per-entry loops with mypyc. Without a C compiler the same source is interpreted."""

import os
import sys
import tempfile

from setuptools import setup

HOT_MODULES = """
buffers decoder digest encoder entry events fields ids link_framer message_framer routing run tags
""".split()  # noqa: SIM905


def compiled_extensions(build_directory):
    # An editable install never compiles, because a stale module would hide edits.
    if "bdist_wheel" not in sys.argv:
        return []
    from mypyc.build import mypycify

    extensions = mypycify(
        [
            "--config-file=",
            f"--cache-dir={build_directory}/mypy",
            *(f"src/geminga/wire/{name}.py" for name in HOT_MODULES),
        ],
        group_name="geminga.wire.hot",
        target_dir=f"{build_directory}/mypyc",
    )
    for extension in extensions:
        extension.optional = os.environ.get("MUST_COMPILE") != "1"
    return extensions


# A fresh directory each time: a leftover one would ship modules that no longer exist.
with tempfile.TemporaryDirectory() as directory:
    setup(ext_modules=compiled_extensions(directory), options={"build": {"build_base": directory}})

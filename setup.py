"""The crash handler. Where it cannot be compiled, flightrec installs without it and uses faulthandler."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "flightrec.hooks._crash",
            ["hooks/_crash.c", "hooks/_headroom.c", "hooks/_nccl.c", "hooks/_stacks.c"],
            depends=["hooks/_headroom.h", "hooks/_nccl.h", "hooks/_stacks.h"],
            extra_compile_args=["-pthread"],
            # Bound at load, because binding on first use, inside a handler, needs much stack.
            extra_link_args=["-Wl,-z,now", "-pthread"],
            libraries=["dl"],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)

"""Looks into compiled programs, and runs code in a process of its own."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp

ROOT = Path(__file__).parents[2]
COLLECTIVE = re.compile("all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter")


def compiled_text(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().as_text()


def native_calls(function, *arguments):
    text = compiled_text(function, *arguments)
    return re.findall(r'custom_call_target="(baracuda_\w+)"', text)


def collectives(text):
    """The kind and the number of elements of each array that a collective gives."""
    lines = re.findall(rf"= (.*?) ({COLLECTIVE.pattern})(?:-start)?\(", text)
    return [
        (kind, math.prod(map(int, re.findall(r"\d+", shape))))
        for types, kind in lines
        for shape in re.findall(r"\[(.*?)\]", types)
    ]


def with_gradient(function):
    """x to (y, dx), with a cotangent that varies and is exact in every float type."""

    def both(x):
        y, vjp = jax.vjp(function, x)
        return y, *vjp(jnp.where(y > 0.5, y, -2 * y))

    return both


def run_python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )


def output_of(*arguments, **environment):
    finished = run_python(*arguments, **environment)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout

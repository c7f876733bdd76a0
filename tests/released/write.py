"""Writes the files that later versions must still load: `python tests/released/write.py VERSION`.

Run it once for each release, with that release's package on PYTHONPATH, and never again for the same one.
tests/python/runtime/test_released_files.py reads them.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.update(JAX_PLATFORMS="trivet", TRIVET_DEVICES="cpu:4", TPU_SKIP_MDS_QUERY="1")

import jax
import jax.numpy as jnp
import numpy as np

SQUARE = jax.ShapeDtypeStruct((8, 8), np.float32)


def write_executables(folder):
    def layer(x):
        return jax.lax.fori_loop(0, 3, lambda i, y: jnp.tanh(y @ x) + i, x), jnp.sort(x)

    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
    gram = jax.jit(lambda x: x.T @ x, in_shardings=rows, out_shardings=rows.update(spec=jax.P()))
    for name, function in ("one_device", jax.jit(layer)), ("four_devices", gram):
        compiled = function.lower(SQUARE).compile()
        assert ("all-reduce" in compiled.as_text()) == (name == "four_devices")
        (folder / f"{name}.executable").write_bytes(compiled.runtime_executable().serialize())


def write_exports(folder):
    def factorise(x):
        return *jnp.linalg.svd(x), jnp.linalg.eigvals(x), jnp.linalg.eigvalsh(x + x.T), jnp.linalg.det(x)

    any_length = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 8"), np.float32)
    for name, function, shape in ("factorise", factorise, SQUARE), ("softmax", jax.nn.softmax, any_length):
        exported = jax.export.export(jax.jit(function), platforms=["trivet"])(shape)
        (folder / f"{name}.exported").write_bytes(exported.serialize())


def write_settings(folder):
    config = dict(devices="cpu:2,opencl", memory_limit="64M", threads=2, opencl_schedule="gpu")
    config |= dict(product_tile="16x8/2x2/4/2", cpu_compiler="direct", isolate_arrays="yes")
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    command = [sys.executable, "-m", "trivet"]
    subprocess.run(
        [*command, "devices"], env=os.environ | {"TRIVET_CONFIG": folder / "config.json"}, check=True
    )

    with tempfile.TemporaryDirectory() as cache:
        options = ["--devices=opencl", "--option=opencl_schedule=gpu", f"--option=cache_dir={cache}"]
        subprocess.run([*command, "tune", "--size=8", *options], check=True)
        (tuning,) = Path(cache).glob("tuning/*")
        text = tuning.read_text()
    # A file that chooses the default would read the same as one that is ignored.
    text = re.sub(r'("product_tile":\s*)"[^"]*"', r'\1"32x16/4x2/8/2"', text)
    (folder / f"tuning-{tuning.name}").write_text(text)


if __name__ == "__main__":
    # No source positions, which hold this machine's paths.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    folder = Path(__file__).with_name(sys.argv[1])
    folder.mkdir()
    write_executables(folder)
    write_exports(folder)
    write_settings(folder)

"""Writes the bytecode that test_reader.c compares with the programs here. Run it after editing one.

It needs JAX 0.12.2 or later.
"""

from pathlib import Path

from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

# These give versions 0, 1, 3, 4 and 6 of MLIR's format.
VERSIONS = {
    "classic": ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "1.17.0"],
    "recent": ["1.17.0"],
    "latest": ["1.27.0"],
}


def main() -> None:
    folder = Path(__file__).parent
    for name, versions in VERSIONS.items():
        for version in versions:
            with mlir.make_ir_context():
                module = ir.Module.parse((folder / f"{name}.mlir").read_text())
                artifact = stablehlo.serialize_portable_artifact(module, version, True)
            (folder / f"{name}-{version}.mlirbc").write_bytes(artifact)


if __name__ == "__main__":
    main()

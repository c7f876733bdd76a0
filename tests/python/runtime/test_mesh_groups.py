"""Replica groups that are given as axes of a mesh, as JAX 0.12 sends them, against the same as a table."""

import pytest
from conftest import runs_once
from jax._src.lib.mlir.dialects import hlo

pytestmark = runs_once

AXES = 'axes=[#stablehlo.mesh_axis<name = "x", size = 2>, #stablehlo.mesh_axis<name = "y", size = 4>]'
MESH = f"#stablehlo.mesh<{AXES}>"
REVERSED_MESH = f"#stablehlo.mesh<{AXES}, device_ids = dense<[7, 6, 5, 4, 3, 2, 1, 0]> : tensor<8xi64>>"
X, Y = '#stablehlo.axis_ref<name = "x">', '#stablehlo.axis_ref<name = "y">'
HALF_OF_Y = '#stablehlo.axis_ref<name = "y", sub_axis_info = (1)2>'


def program(mesh, axes):
    return f"""module attributes {{mhlo.num_replicas = 8 : i32}} {{
      func.func @main(%x: tensor<f32>) -> tensor<f32> {{
        %y = "stablehlo.collective_broadcast"(%x) {{
          replica_groups = #stablehlo.replica_group_mesh_axes<mesh = {mesh}, axes = [{axes}]>
        }} : (tensor<f32>) -> tensor<f32>
        return %y : tensor<f32>
      }}
    }}"""


@pytest.mark.parametrize(
    ("mesh", "axes", "table"),
    [
        (MESH, X, [[0, 4], [1, 5], [2, 6], [3, 7]]),
        (MESH, f"{Y}, {X}", [[0, 4, 1, 5, 2, 6, 3, 7]]),
        (MESH, HALF_OF_Y, [[0, 2], [1, 3], [4, 6], [5, 7]]),
        (REVERSED_MESH, Y, [[7, 6, 5, 4], [3, 2, 1, 0]]),
    ],
)
def test_text_and_bytecode_give_the_table(trivet, tmp_path, mesh, axes, table):
    def input_stage(source):
        (tmp_path / "program").write_bytes(source)
        stage = trivet("explain", "--stages", tmp_path / "program").stdout.split("==")[1]
        return next(line for line in stage.splitlines() if "replica_groups" in line).split("#")[0]

    text = program(mesh, axes)
    start, end = text.index("#stablehlo.replica_group"), text.index("]>\n") + 2
    plain = f"{text[:start]}dense<{table}> : tensor<{len(table)}x{len(table[0])}xi64>{text[end:]}"
    expected = input_stage(plain.encode())
    assert all(str(number) in expected for number in range(8))
    assert input_stage(text.encode()) == expected
    assert input_stage(hlo.serialize_portable_artifact_str(text, "1.17.0")) == expected


@pytest.mark.parametrize(
    ("mesh", "axes", "complaint"),
    [
        (MESH, '#stablehlo.axis_ref<name = "z">', 'the axis "z"'),
        (MESH, f"{X}, {X}", "twice"),
        (MESH.replace("size = 4", "size = 3"), X, "6 devices"),
        (REVERSED_MESH.replace("[7, 6, 5, 4, 3, 2, 1, 0]", "7"), X, "distinct"),
        ("@absent", X, "@absent"),
    ],
)
def test_unsound_groups_are_refused(trivet, mesh, axes, complaint):
    assert complaint in trivet("explain", "-", stdin=program(mesh, axes), status=1).stderr

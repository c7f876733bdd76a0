"""Names in a user's program are text: they reach no generated code and no file's name."""

import re

import pytest

NAMES = [
    "../../escaped",
    '*/ \\" }\\0A#error name\\0A__kernel void kernel0() {} /*',
    "%s%n%9999d",
    "\\FF\\FE\\1B[2J",
    "n" * 5000,
]


def program(name):
    return f"""module @"{name}" {{
      func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32> {{jax.result_info = "{name}"}}) {{
        %y = call @"{name}"(%x) : (tensor<4xf32>) -> tensor<4xf32>
        return %y : tensor<4xf32>
      }}
      func.func private @"{name}"(%x: tensor<4xf32>) -> tensor<4xf32> {{
        %y = stablehlo.negate %x : tensor<4xf32> loc("{name}"("{name}":1:2))
        return %y : tensor<4xf32>
      }}
    }}"""


@pytest.fixture
def dump(trivet, tmp_path):
    """Runs the program, and gives its output and its dump, by the files' names less the process's id."""

    def run_and_read(name, label):
        folder = tmp_path / label / "inner" / "dump"
        output = trivet("run", "-", "4xf32=1,2,3,4", stdin=program(name), TRIVET_DUMP_DIR=folder).stdout
        files = [path for path in (tmp_path / label).rglob("*") if path.is_file()]
        assert {path.parent for path in files} == {folder}
        return output, {re.sub(r"^\d+", "", path.name): path.read_bytes() for path in files}

    return run_and_read


@pytest.mark.parametrize("name", NAMES, ids=["path", "code", "format", "bytes", "long"])
def test_a_name_changes_no_code_no_answer_and_no_file_name(dump, name):
    plain_output, plain_files = dump("plain", "plain")
    output, files = dump(name, "odd")
    assert output == plain_output and "-4" in output
    assert files.keys() == plain_files.keys()
    (code,) = [file for file in files if file.endswith("-code.txt")]
    assert files[code] == plain_files[code]

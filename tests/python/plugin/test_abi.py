"""Checks pjrt_c_api/ against the reference layout, by turning each of its facts into a static assertion."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
REFERENCE = ROOT.parent / "shared" / "host" / "pjrt-abi.json"


def struct_facts(structs, functions):
    slot_types = {entry["name"]: f"{entry['returns']} (*)({entry['args']} *)" for entry in functions}
    for name, struct in structs.items():
        yield f"sizeof({name}) == {struct['sizeof']}"
        if struct.get("STRUCT_SIZE"):
            yield f"PJRT_STRUCT_SIZE({name}, {struct['fields'][-1]['name']}) == {struct['STRUCT_SIZE']}"
        for field in struct["fields"]:
            member = f"(({name} *)0)->{field['name']}"
            field_type = slot_types.get(field["name"], field["type"].replace("struct ", ""))
            yield f"offsetof({name}, {field['name']}) == {field['offset']}"
            yield f"sizeof({member}) == {field['size']}"
            yield f"__builtin_types_compatible_p(__typeof__({member}), {field_type})"


def facts(abi):
    yield f"PJRT_API_MAJOR == {abi['api_version']['major']}"
    yield f"PJRT_API_MINOR == {abi['api_version']['minor']}"
    for part in (abi, *abi["extensions"].values()):
        yield from struct_facts(part["structs"], part["function_table"])
    for name, enum in abi["enums"].items():
        yield f"sizeof({name}) == {enum['sizeof']}"
        yield from (f"{enumerator} == {value}" for enumerator, value in enum["values"].items())
    for name, callback_type in abi["callback_types"].items():
        yield f"__builtin_types_compatible_p({name}, {callback_type})"


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference layout is not beside the checkout")
def test_declarations_match_the_reference():
    lines = [f'_Static_assert({fact}, "{fact}");' for fact in facts(json.loads(REFERENCE.read_text()))]
    source = "\n".join(['#include "pjrt_c_api/pjrt.h"', *lines])
    command = [os.environ.get("CC", "cc"), "-std=c11", "-fsyntax-only", f"-I{ROOT}", "-xc", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr

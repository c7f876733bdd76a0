"""Keeps docs/reference/c-api.md true, by asking the library's own table."""

import ctypes
import re
from ctypes import POINTER, c_int, c_size_t, c_void_p

import pytest
from conftest import ROOT, runs_once

import trivet

pytestmark = runs_once

INVALID_ARGUMENT, UNIMPLEMENTED = 3, 12
FALLIBLE = re.findall(
    r"^PJRT_FUNCTION\((\w+)\)", (ROOT / "pjrt_c_api/functions.def").read_text(), re.MULTILINE
)
NAMES = ["PJRT_Error_Destroy", "PJRT_Error_Message", *FALLIBLE]
ENTRIES_PAGE, EXTENSIONS_PAGE = (ROOT / "docs/reference/c-api.md").read_text().split("## Extensions")


class Extension(ctypes.Structure):
    pass


Extension._fields_ = [("size", c_size_t), ("type", c_int), ("next", POINTER(Extension))]


class Api(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("extensions", POINTER(Extension)),
        ("version", c_size_t * 3),
        *((name, ctypes.CFUNCTYPE(c_void_p, c_void_p)) for name in NAMES),
    ]


class ErrorArguments(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("extensions", c_void_p), ("error", c_void_p), ("code", c_int)]


@pytest.fixture(scope="module")
def api():
    get_api = ctypes.CDLL(str(trivet.library_path())).GetPjrtApi
    get_api.restype = POINTER(Api)
    return get_api().contents


def documented_states(page):
    rows = re.findall(r"^\| (`.*?) \| (Works|Refused|Absent) \|", page, re.MULTILINE)
    states = [(name, state) for names, state in rows for name in re.findall(r"`(\w+)`", names)]
    assert len(dict(states)) == len(states)
    return dict(states)


def state_of(api, name):
    """Given no arguments, an entry that works complains of that."""
    error = ErrorArguments(ctypes.sizeof(ErrorArguments), None, getattr(api, name)(None))
    assert not api.PJRT_Error_GetCode(ctypes.byref(error))
    api.PJRT_Error_Destroy(ctypes.byref(error))
    return {INVALID_ARGUMENT: "Works", UNIMPLEMENTED: "Refused"}[error.code]


def test_each_entry_has_its_state(api):
    assert api.size == ctypes.sizeof(Api)
    found = {name: state_of(api, name) if name in FALLIBLE else "Works" for name in NAMES}
    assert documented_states(ENTRIES_PAGE) == found


def test_each_extension_has_its_state(api):
    offered, extension = set(), api.extensions
    while extension:
        offered.add(extension.contents.type)
        extension = extension.contents.next
    headers = "".join((ROOT / "pjrt_c_api" / name).read_text() for name in ["common.h", "trivet_extension.h"])
    types = re.findall(r"PJRT_Extension_Type_(\w+) (?:= |\(\(PJRT_Extension_Type\))(\w+)", headers)
    known = {
        name: int(number, 0) for name, number in types if name not in ("Unknown", "Trivet_OutputDevices")
    }
    assert offered <= set(known.values())
    found = {name: "Works" if number in offered else "Absent" for name, number in known.items()}
    assert documented_states(EXTENSIONS_PAGE) == found

    table = (ROOT / "plugin/entries.def").read_text()
    functions = set(re.findall(r"^TV_\w+\((?!api,)\w+, +(\w+)", table, re.MULTILINE))
    assert set(re.findall(r"`(PJRT_\w+)`", EXTENSIONS_PAGE)) == functions

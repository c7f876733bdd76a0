"""Runs the text tests in tests/passes/ through `trivet opt`, as LLVM's FileCheck would.

Each file is named for a pass, and has cases between lines of `// -----`. A case is a program, as StableHLO or
as a dump, with directives in its comments:

  // RUN: flags        further flags; without --passes among them, the file's pass runs alone
  // CHECK: text       a later line of the output has this text
  // CHECK-NEXT: text  the very next line has it
  // CHECK-NOT: text   no line has it, between the matches before and after
  // UNCHANGED         the output is the input's dump
  // ERROR: text       the command fails with this message

In a text, `...` matches anything. `%name` matches a value and `$name` a number, the same one each time.
"""

import re
from pathlib import Path

import pytest
from conftest import runs_once

pytestmark = runs_once

FILES = sorted((Path(__file__).parents[2] / "passes").glob("*.txt"))
CASES = {
    f"{path.stem}-{number}": (path.stem, case)
    for path in FILES
    for number, case in enumerate(path.read_text().split("// -----\n"), 1)
}


def pattern_of(text, known):
    pattern = ""
    for piece in re.split(r"(\.\.\.|[%$][a-z]+)", text):
        if piece == "...":
            pattern += ".*"
        elif not re.fullmatch("[%$][a-z]+", piece):
            pattern += re.escape(piece)
        else:
            name = piece[1:]
            number = known.get(name) or (f"(?P={name})" if f"<{name}>" in pattern else rf"(?P<{name}>\d+)")
            pattern += ("%" if piece[0] == "%" else "") + number + r"(?!\d)"
    return re.compile(pattern)


def first_failure(directives, output):
    lines, at, known, forbidden = [*output.splitlines(), "<end>"], 0, {}, []
    for kind, text in [*directives, ("CHECK", "<end>")]:
        pattern = pattern_of(text, known)
        if kind == "CHECK-NOT":
            forbidden.append((text, pattern))
            continue
        candidates = range(at, at + 1 if kind == "CHECK-NEXT" else len(lines))
        found = next((i for i in candidates if pattern.search(lines[i])), None)
        if found is None:
            return f"{kind}: {text}"
        for other, unwanted in forbidden:
            if any(unwanted.search(line) for line in lines[at : found + 1]):
                return f"CHECK-NOT: {other}"
        known |= pattern.search(lines[found]).groupdict()
        at, forbidden = found + 1, []
    return None


@pytest.mark.parametrize("key", CASES)
def test_pass(trivet, key, monkeypatch):
    monkeypatch.setenv("TRIVET_CPU_TARGET", "avx2")  # tiles and costs follow the vectors' width
    name, case = CASES[key]
    directives = re.findall(r"^// ([A-Z-]{3,})(?:: (.*))?$", case, re.MULTILINE)
    flags = [word for kind, text in directives if kind == "RUN" for word in text.split()]
    flags += [] if "--passes" in flags else ["--passes", name]
    checks = [(kind, text) for kind, text in directives if kind != "RUN"]
    if checks == [("UNCHANGED", "")]:
        assert trivet("opt", *flags, "-", stdin=case).stdout == trivet("opt", "-", stdin=case).stdout
    elif [kind for kind, _ in checks] == ["ERROR"]:
        assert checks[0][1] in trivet("opt", *flags, "-", stdin=case, status=1).stderr
    else:
        assert checks and {kind for kind, _ in checks} <= {"CHECK", "CHECK-NEXT", "CHECK-NOT"}
        output = trivet("opt", *flags, "-", stdin=case).stdout
        assert first_failure(checks, output) is None, output


def test_every_pass_has_a_file(trivet):
    names = [line.split()[0] for line in trivet("opt", "--list").stdout.splitlines()]
    assert sorted(names) == sorted(path.stem for path in FILES)


@pytest.mark.parametrize(
    "checks",
    [
        [("CHECK", "sine"), ("CHECK", "abs")],
        [("CHECK", "abs"), ("CHECK-NEXT", "return")],
        [("CHECK", "abs"), ("CHECK-NOT", "sine")],
        [("CHECK", "%a = abs"), ("CHECK", "return %a")],
    ],
)
def test_each_directive_can_fail(checks):
    assert first_failure(checks, "%2 = abs %1\n%21 = sine %2\nreturn %21\n") == ": ".join(checks[-1])

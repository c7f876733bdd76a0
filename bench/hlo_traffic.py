"""Counts the bytes that the collectives of XLA's optimised HLO bring to one device, by Trivet's rule."""

import math
import re

COLLECTIVE = re.compile(
    r" = (.*?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute|collective-broadcast)\("
)
COMPUTATION = re.compile(r"^(ENTRY )?(%\S+) \([^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)


def bytes_of(types: str) -> int:
    total = 0
    for bits, dims in re.findall(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", types):
        total += math.ceil(int(bits or 8) / 8) * math.prod(map(int, re.findall(r"\d+", dims)))
    return total


def group_size(line: str, device_count: int) -> int:
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", line):
        return listed[1].count(",") + 1
    if counted := re.search(r"replica_groups=\[\d+,(\d+)\]", line):
        return int(counted[1])
    if named := re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", line):
        sizes = dict(re.findall(r"'(\w+)'=(\d+)", named[1]))
        axes = re.findall(r"'(\w+)'(?::\(\d+\)(\d+))?", named[2])
        return math.prod(int(part or sizes[name]) for name, part in axes)
    if "replica_groups={}" not in line:
        raise ValueError(f"cannot read the groups of: {line}")
    return device_count


def bytes_received(line: str, device_count: int) -> float:
    found = COLLECTIVE.search(line)
    if not found:
        return 0
    result, kind = bytes_of(found[1]), found[2]
    if kind.startswith("collective"):
        return result
    size = group_size(line, device_count)
    return result * (size - 1) / size * {"all-reduce": 2, "reduce-scatter": size}.get(kind, 1)


def bytes_moved(hlo: str, device_count: int) -> float:
    """A loop with no known end counts once, and a conditional as its dearest branch."""
    totals: dict[str, float] = {}
    for is_entry, name, body in COMPUTATION.findall(hlo):  # each comes before its callers
        totals[name] = 0
        for line in body.splitlines():
            called = [
                totals[word] for word in re.findall(r"%[\w.-]+", line) if word in totals and word != name
            ]
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            inner = max(called) if " conditional(" in line else sum(called) * (int(trips[1]) if trips else 1)
            totals[name] += bytes_received(line, device_count) + inner
        if is_entry:
            return totals[name]
    raise ValueError("the HLO has no entry computation")

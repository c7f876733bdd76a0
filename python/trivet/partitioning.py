"""Runs the callbacks of `custom_partitioning` and `inspect_array_sharding`, before a program is compiled.

Each such call becomes a sharding query, which the library answers by propagation. The callbacks get those
answers, and a partitioned call then becomes a call of the function that its rule gives for one device. So the
compiled program refers to no Python object, and can be cached, serialized and compiled again.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import c_char_p, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir
from jaxlib import _jax, xla_client
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy, stablehlo

from trivet import extensions

QUERY_SHARDINGS_ENTRY = 10
PARTITIONED, INSPECTED = "CustomSPMDPartitioning", "InspectSharding"
UNCONSTRAINED = "{unknown}"
# The attribute that names an op's function.
CALLEES = {"func.call": "callee", "stablehlo.composite": "decomposition"}

HloSharding = Any


@dataclass(frozen=True)
class Rule:
    """JAX's callbacks for one call, on XLA's shapes and shardings. With Shardy only the first is used."""

    partition: Callable[..., tuple[bytes, list[HloSharding], HloSharding]]
    infer: Callable[..., HloSharding] | None
    propagate: Callable[..., HloSharding]


class _Program(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("extensions", c_void_p),
        ("code", c_char_p),
        ("code_size", c_size_t),
        ("format", c_char_p),
        ("format_size", c_size_t),
    )


class _QueryArguments(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("extensions", c_void_p),
        ("program", ctypes.POINTER(_Program)),
        ("options", c_char_p),
        ("options_size", c_size_t),
        ("text", c_void_p),
        ("text_size", c_size_t),
        ("delete_text", ctypes.CFUNCTYPE(None, c_void_p)),
    )


def _ask_library(module: Any, options: bytes) -> dict[int, list[str]]:
    """The shardings of each query's operands and results, by its label."""
    version = stablehlo.get_version_from_compatibility_requirement(
        stablehlo.StablehloCompatibilityRequirement.WEEK_12
    )
    code = _jax.mlir.serialize_portable_artifact(module, version, True)
    program = _Program(ctypes.sizeof(_Program), None, code, len(code), b"mlir", len(b"mlir"))
    arguments = _QueryArguments(program=ctypes.pointer(program), options=options, options_size=len(options))
    extensions.call(extensions.TRIVET, arguments, QUERY_SHARDINGS_ENTRY)
    text = ctypes.string_at(arguments.text, arguments.text_size).decode()
    arguments.delete_text(arguments.text)
    return {int(label): texts for label, *texts in (line.split("\t") for line in text.splitlines())}


def _nested_ops(op: Any) -> Iterator[Any]:
    for region in op.regions:
        for block in region.blocks:
            for view in block.operations:
                yield view.operation
                yield from _nested_ops(view.operation)


def _target_of(op: Any) -> str | None:
    return str(op.attributes["call_target_name"].value) if op.name == "stablehlo.custom_call" else None


def _find_calls(symbols: Any) -> list[Any]:
    """In order. A function with such calls is copied for each caller, whose shardings may differ."""

    def is_wanted(op: Any) -> bool:
        if op.name in CALLEES:
            return has_wanted(op.attributes[CALLEES[op.name]].value)
        return _target_of(op) in (PARTITIONED, INSPECTED)

    @functools.cache
    def has_wanted(name: str) -> bool:
        return any(map(is_wanted, _nested_ops(symbols[name].operation)))

    originals = {}

    def visit(function: Any) -> Iterator[Any]:
        for op in list(filter(is_wanted, _nested_ops(function))):
            if op.name not in CALLEES:
                yield op
                continue
            name = op.attributes[CALLEES[op.name]].value
            original = originals[name] = symbols[name].operation
            copy = original.clone(ir.InsertionPoint(original))
            op.attributes[CALLEES[op.name]] = ir.FlatSymbolRefAttr.get(symbols.insert(copy).value)
            yield from visit(copy.operation)

    calls = list(visit(symbols["main"].operation))
    for original in originals.values():
        symbols.erase(original)
    return calls


def _table(rows: Sequence[Sequence[int]]) -> Any:
    return ir.DenseElementsAttr.get(np.array(rows, np.int64).data)


def _strings(items: Sequence[object]) -> Any:
    return ir.ArrayAttr.get([ir.StringAttr.get(str(item)) for item in items])


def _make_query(op: Any, label: int) -> None:
    op.attributes["call_target_name"] = ir.StringAttr.get("trivet.sharding_query")
    op.attributes["backend_config"] = ir.StringAttr.get(str(label))
    if "sdy.sharding_rule" not in op.attributes:
        return
    rule = sdy.OpShardingRuleAttr(op.attributes["sdy.sharding_rule"])
    del op.attributes["sdy.sharding_rule"]
    by_kind = (rule.reduction_factors, rule.need_replication_factors, rule.permutation_factors)
    kinds = {factor: kind for kind, factors in enumerate(by_kind, 1) for factor in factors}
    uses = [
        (array, dim, factor)
        for array, mapping in enumerate([*rule.operand_mappings, *rule.result_mappings])
        for dim, factors in enumerate(sdy.TensorMappingAttr(mapping).dim_mappings)
        for factor in sdy.DimMappingAttr(factors).factor_indices
    ]
    if uses:
        factors = [(kinds.get(factor, 0), size) for factor, size in enumerate(rule.factor_sizes)]
        op.attributes["trivet.factors"], op.attributes["trivet.factor_uses"] = _table(factors), _table(uses)


@functools.cache
def _dtypes() -> dict[str, Any]:
    """By the names of MLIR's element types."""
    found = {}
    for scalar in vars(jax.numpy).values():
        if isinstance(scalar, type(jax.numpy.float32)):
            found[str(mlir.dtype_to_ir_type(np.dtype(scalar)))] = np.dtype(scalar)
    return found


def _shape_of(value: Any) -> Any:
    return xla_client.Shape.array_shape(_dtypes()[str(value.type.element_type)], value.type.shape)


class _Call:
    """A call under `custom_partitioning`. XLA's callbacks take several results as one tuple."""

    def __init__(self, op: Any, rule: Rule) -> None:
        self.op, self.rule = op, rule
        self.operand_shapes = [_shape_of(operand) for operand in op.operands]
        shapes = [_shape_of(result) for result in op.results]
        self.result_shape = shapes[0] if len(shapes) == 1 else xla_client.Shape.tuple_shape(shapes)
        self.inferred: dict[tuple[str, ...], HloSharding] = {}

    def parse(self, texts: Sequence[str]) -> tuple[list[HloSharding], HloSharding]:
        shardings = [xla_client.HloSharding.from_string(text) for text in texts]
        operands, results = shardings[: len(self.operand_shapes)], shardings[len(self.operand_shapes) :]
        if len(results) == 1:
            return operands, results[0]
        return operands, xla_client.HloSharding.tuple_sharding(self.result_shape, results)

    def unpack(self, sharding: HloSharding) -> list[HloSharding]:
        return list(sharding.tuple_elements()) if self.result_shape.is_tuple() else [sharding]

    def annotate_results(self, texts: Sequence[str]) -> bool:
        """For a rule without factors: what it infers from the operands, or else makes of the users' sharding.

        Returns whether that has changed the query.
        """
        if self.rule.infer is None:
            return False
        operands, from_users = self.parse(texts)
        key = tuple(texts[: len(operands)])
        if key not in self.inferred:
            self.inferred[key] = self.rule.infer(self.operand_shapes, operands, self.result_shape)
        wanted = self.inferred[key]
        before = self.op.attributes["mhlo.sharding"].value if "mhlo.sharding" in self.op.attributes else None
        if wanted.is_replicated() and before is None and not from_users.is_replicated():
            wanted = self.rule.propagate(from_users, self.result_shape)
        if wanted.is_replicated() or str(wanted) == before:
            return False
        self.op.attributes["mhlo.sharding"] = ir.StringAttr.get(str(wanted))
        return True

    def partition(self, texts: Sequence[str], module: Any, symbols: Any) -> None:
        """Replaces the query. The arrays around the new call keep their propagated shardings."""
        operands, result = self.parse(texts)
        code, ins, out = self.rule.partition(self.operand_shapes, operands, self.result_shape, result)
        name = mlir.merge_mlir_modules(module, "on_shards", ir.Module.parse(code), symbols)
        values, inner = [*self.op.operands, *self.op.results], [*ins, *self.unpack(out)]
        types = [_evenly_divisible(value.type, s) for value, s in zip(values, inner, strict=True)]
        outer = [
            text if t == v.type else UNCONSTRAINED for text, t, v in zip(texts, types, values, strict=True)
        ]
        with ir.InsertionPoint(self.op), self.op.location:
            call = stablehlo.CustomCallOp(
                types[len(ins) :],
                list(map(_pad, self.op.operands, types)),
                call_target_name=ir.StringAttr.get("trivet.on_shards"),
                called_computations=ir.ArrayAttr.get([ir.FlatSymbolRefAttr.get(name)]),
            )
            call.attributes["trivet.in_shardings"] = _strings(ins)
            call.attributes["trivet.out_shardings"] = _strings(self.unpack(out))
            call.attributes["trivet.outer_shardings"] = _strings(outer)
            for old, new in zip(self.op.results, call.results, strict=True):
                old.replace_all_uses_with(_crop(new, old.type))
        self.op.erase()


def _evenly_divisible(whole: Any, sharding: HloSharding) -> Any:
    counts = itertools.repeat(1) if not sharding.is_tiled() else sharding.tile_assignment_dimensions()
    shape = [-(-size // count) * count for size, count in zip(whole.shape, counts, strict=False)]
    return ir.RankedTensorType.get(shape, whole.element_type)


def _pad(value: Any, padded: Any) -> Any:
    if value.type == padded:
        return value
    zero = mlir.ir_constant(np.zeros((), _dtypes()[str(padded.element_type)]))
    high = [new - old for new, old in zip(padded.shape, value.type.shape, strict=True)]
    return stablehlo.pad(value, zero, [0] * padded.rank, high, [0] * padded.rank)


def _crop(value: Any, whole: Any) -> Any:
    if value.type == whole:
        return value
    return stablehlo.slice(value, [0] * whole.rank, whole.shape, [1] * whole.rank)


def resolve(
    original: Any,
    options: Any,
    find_rule: Callable[[bytes], Rule],
    inspectors: Mapping[bytes, Callable[[HloSharding], object]],
) -> Any:
    """Returns a module without such calls. The original stays as it is, since JAX may compile it again."""
    if not any(_target_of(op) in (PARTITIONED, INSPECTED) for op in _nested_ops(original.operation)):
        return original
    # XLA calls the rules on threads of its own, where no mesh is set.
    with (
        original.context,
        ir.Location.unknown(),
        jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())),
    ):
        module = ir.Module.parse(mlir.module_to_bytecode(original))
        symbols = ir.SymbolTable(module.operation)
        calls, inspections = {}, {}
        for label, op in enumerate(_find_calls(symbols)):
            key = op.attributes["backend_config"].value_bytes
            if _target_of(op) == PARTITIONED:
                calls[label] = _Call(op, find_rule(key))
            else:
                inspections[label] = op, inspectors[key]
            _make_query(op, label)

        # Each round carries the older callbacks' shardings through one more call of a chain.
        for _ in range(2 * len(calls) + 1):
            answers = _ask_library(module, options.SerializeAsString())
            changes = [call.annotate_results(answers[label]) for label, call in calls.items()]
            if not any(changes):
                break

        for label, call in calls.items():
            call.partition(answers[label], module, symbols)
        for label, (op, inspector) in inspections.items():
            inspector(xla_client.HloSharding.from_string(answers[label][0]))
            op.erase()
        return module

"""Traces, the pictures of `trivet explain`, and the text of a compiled function."""

import gzip
import json
import os
import re
import sys
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

X = np.random.default_rng(0).standard_normal((512, 512)).astype(np.float32)
ODD_NAME = 'é "<&\\> %s%n'


def model(x):
    with jax.named_scope("encoder"):
        x = jax.nn.relu(x @ x)
    with jax.named_scope(ODD_NAME):
        x = lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x @ x.T), x)
    with jax.named_scope("decoder"):
        return jnp.sort(x, axis=0)


def device_events(folder):
    """The events of each of Trivet's devices, as a viewer gets them."""
    (path,) = folder.rglob("*.trace.json.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event.get("name") == "process_name"}
    spans = sorted((event for event in events if event.get("ph") == "X"), key=lambda event: event["ts"])
    by_name = {name: [span for span in spans if span["pid"] == pid] for pid, name in sorted(names.items())}
    return [spans for name, spans in by_name.items() if "trivet" in name], by_name["/host:CPU"]


def of_category(events, category):
    return [event for event in events if event["args"]["category"] == category]


def encloses(outer, inner):
    return outer["ts"] <= inner["ts"] and inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"] + 1e-3


def test_a_trace_shows_kernels_under_the_users_names(tmp_path):
    compiled = jax.jit(model)
    untraced = compiled(X).block_until_ready()
    with jax.profiler.trace(tmp_path), jax.profiler.TraceAnnotation("my step"):
        traced = compiled(jax.device_put(np.asfortranarray(X))).block_until_ready()
    np.testing.assert_array_equal(traced, untraced)

    (events,), host_events = device_events(tmp_path)
    (program,) = of_category(events, "program")
    (step,) = [event for event in host_events if event["name"] == "my step"]
    kernels = of_category(events, "kernel")
    assert program["name"] == "jit_model" and encloses(step, program)
    assert all(encloses(program, kernel) for kernel in kernels)
    names = [kernel["name"] for kernel in kernels]
    assert names[0] == "jit(model)/encoder/dot_general" and names[-1].startswith("jit(model)/decoder/")
    assert any("jit(model)/encoder/jit(relu)/max" in kernel["args"]["ops"] for kernel in kernels)
    in_loop = [
        name for name in names if name.startswith(f"jit(model)/{ODD_NAME}/while/body") and "dot" in name
    ]
    assert in_loop and len(in_loop) % 3 == 0
    assert re.search(r"test_introspection.py:\d+$", kernels[0]["args"]["source"])
    assert kernels[0]["args"]["main_op"] == "matmul(f32[1,512,512], f32[1,512,512]) -> f32[1,512,512]"
    first = [kernel for kernel in kernels if kernel["name"] == names[0]]
    assert sum(int(kernel["args"]["flop_count"]) for kernel in first) == pytest.approx(2 * 512**3, rel=0.01)
    assert [(event["name"], int(event["args"]["bytes"])) for event in of_category(events, "transfer")] == [
        ("upload", X.nbytes)
    ]


def test_a_trace_has_each_devices_collectives_and_copies(run, tmp_path):
    script = f"""
import jax, numpy as np
def program(x):
    with jax.named_scope("total"):
        return jax.lax.psum(x, "x"), x
mesh = jax.sharding.Mesh(jax.devices(), "x")
both = jax.jit(jax.shard_map(program, mesh=mesh, in_specs=jax.P("x"), out_specs=(jax.P(), jax.P("x"))))
with jax.profiler.trace("{tmp_path}"):
    total, _ = both(np.arange(2048.0))
    jax.device_put(total.addressable_data(0), jax.devices()[1], may_alias=False).block_until_ready()
    _.block_until_ready()
"""
    devices = "cpu:2" if os.environ.get("TRIVET_DEVICES", "cpu") == "cpu" else "opencl:0*2"
    run(sys.executable, "-c", script, TRIVET_DEVICES=devices)
    (first, second), _ = device_events(tmp_path)
    for events in first, second:
        (collective,) = of_category(events, "collective")
        assert "/total/psum" in collective["name"] and int(collective["args"]["bytes"]) == 4096
        assert of_category(events, "copy")
    assert "copy between memories" in [event["name"] for event in second]


def normalised_layers(x, weights):
    def layer(x, w):
        x = x * lax.rsqrt(jnp.mean(x * x, axis=1, keepdims=True))
        wide = w.T @ x.T  # the costliest op
        return jnp.tanh(wide.T[:, :256]) + wide.T[:, 256:512] * wide.T[:, 512:], None

    return lax.scan(layer, jnp.exp(x), weights)[0]


def test_explain_opens_with_the_costliest_op_at_its_line(trivet):
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(400, 256), (5, 256, 768)]]
    text = jax.jit(normalised_layers).lower(*shapes).as_text(debug_info=True)
    costliest, _ = trivet("explain", "-", stdin=text).stdout.split("== plan")
    assert costliest.startswith("== costliest kernels\n")
    entries = re.findall(r"^ *(\d+)%  (.*)\n {6}(.*)", costliest, re.MULTILINE)
    shares = [int(share) for share, _, _ in entries]
    assert shares == sorted(shares, reverse=True) and shares[0] > 50 and abs(sum(shares) - 100) <= len(shares)

    _, op, details = entries[0]
    assert op.startswith("matmul(") and {"400", "256", "768"} <= set(re.findall(r"\d+", op))
    line = normalised_layers.__code__.co_firstlineno + 3
    assert re.search(rf", 5 times, .*dot_general \S*test_introspection.py:{line}$", details)
    assert float(re.search(r"([\d.]+) MFLOP", details)[1]) == pytest.approx(10 * 400 * 256 * 768e-6, rel=0.05)


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text(jax.jit(model).lower(X).as_text(debug_info=True))
    return path


def test_the_graph_leads_from_the_parameter_through_the_fused_ops_to_the_result(trivet, program):
    graph = trivet("explain", program, "--graph").stdout
    labels = dict(re.findall(r'^  (\w+) \[.*label="((?:[^"\\]|\\.)*)"\];$', graph, re.M))
    arrows = re.findall(r"^  (\w+) -> (\w+);$", graph, re.M)
    assert {name for arrow in arrows for name in arrow} <= labels.keys()
    reached = {name for name, label in labels.items() if label.startswith("parameter0")}
    for _ in arrows:
        reached |= {head for tail, head in arrows if tail in reached}
    text = [labels[name] for name in reached]
    assert any("encoder/dot_general" in label and "relu)/max" in label for label in text)
    assert any('é \\"<&amp;\\\\> %s%n' in label for label in text)
    assert any(label.startswith("result0") for label in text)
    assert graph.count("subgraph") == 1


def test_the_memory_picture_agrees_with_the_plan(trivet, program):
    picture = ElementTree.fromstring(trivet("explain", program, "--memory").stdout)
    temporaries = int(re.search(r"temporaries (\d+)", trivet("explain", program).stdout)[1])
    titles = [title.text for title in picture.iter("{http://www.w3.org/2000/svg}title")]
    boxes = [tuple(map(int, re.findall(r"\d+", title)[1:])) for title in titles]
    assert max(offset + size for offset, size, _, _ in boxes) == temporaries
    for index, (offset, size, first, last) in enumerate(boxes):
        for other_offset, other_size, other_first, other_last in boxes[:index]:
            if offset < other_offset + other_size and other_offset < offset + size:
                assert last <= other_first or other_last <= first
    assert ODD_NAME in "".join(picture.itertext())


@pytest.mark.parametrize("flags", [("--graph", "--memory"), ("--graph", "--code")])
def test_a_picture_stands_alone(trivet, program, flags):
    assert "--graph and --memory" in trivet("explain", program, *flags, status=2).stderr


def test_the_text_of_a_compiled_function_has_its_signature_and_steps():
    text = jax.jit(model).lower(X).compile().as_text()
    assert "(f32[512,512]{1,0})->f32[512,512]{1,0}" in text
    assert "repeat 3 times" in text and 'op_name="jit(model)/encoder/dot_general"' in text
    odd = jax.jit(lambda token, *arrays: (token, *arrays)).lower(lax.create_token(), 1j, np.zeros(0, bool))
    assert "c64[]" in odd.compile().as_text()
    assert "HloModule" in jax.jit(lambda: None).lower().compile().as_text()

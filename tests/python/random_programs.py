"""Seeded random JAX programs whose results are exact.

Every value is a small whole number, or a special float, in whatever type. Sums and products of those come
out the same in any order, so two backends must agree to the bit and no tolerance can hide a fault.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 130]
TYPES = [np.float32] * 6 + [np.int32] * 3 + [np.int8, np.int16, np.uint8, np.uint32, np.float16, jnp.bfloat16]
MOST_ELEMENTS = 200_000
# Every third program is large enough for blocks, tiles and threads.
LARGE_SIZES = [1, 3, 8, 12, 33, 64, 96, 128, 200, 256, 257, 512, 1000, 2048, 5003]
MOST_LARGE_ELEMENTS = 1_200_000
STEPS = []


def step(function):
    STEPS.append(function)
    return function


def small(x):
    """Brings a result back to single digits."""
    return lax.rem(x, jnp.asarray(7, x.dtype))


def wide(x):
    """A type in which long sums of single digits are exact."""
    return x.astype(np.float32 if jnp.issubdtype(x.dtype, jnp.floating) else np.int32)


class Program:
    """Makes the same choices each time it is traced. Data comes from one flat argument."""

    def __init__(self, seed, data, shard):
        self.rng = np.random.default_rng(seed)
        self.data = data
        self.shard = shard
        self.values = []
        self.depth = 0
        self.sizes = SIZES if len(data) == MOST_ELEMENTS else LARGE_SIZES

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choose(self, options):
        return options[self.number(0, len(options) - 1)]

    def axis(self, x):
        return self.number(0, x.ndim - 1)

    def shape(self, rank):
        while True:
            shape = tuple(self.choose(self.sizes) for _ in range(rank))
            if math.prod(shape) <= len(self.data) // 2:
                return shape

    def fresh(self, shape, dtype):
        count = math.prod(shape)
        start = self.number(0, 999)
        source = self.data if count + start <= len(self.data) else jnp.resize(self.data, count + start)
        if not jnp.issubdtype(dtype, jnp.floating):
            source = jnp.where(jnp.isfinite(source), source, 0).astype(np.int32)
        return self.shard(source[start : start + count].reshape(shape).astype(dtype))

    def like(self, x):
        twins = [v for v in self.values if v.shape == x.shape and v.dtype == x.dtype and v is not x]
        if twins and self.number(0, 2):
            return self.choose(twins)
        shape = [size if self.number(0, 3) else 1 for size in x.shape]
        return jnp.broadcast_to(self.fresh(shape, x.dtype), x.shape)

    def indices(self, shape, limit):
        """Some of them lie outside the array."""
        return (self.fresh(shape, np.int32) * 5 + self.fresh(shape, np.int32) * 31) % (limit + 3) - 1

    def grow(self, steps):
        for _ in range(steps):
            x = self.values[-1] if self.number(0, 2) else self.choose(self.values)
            result = self.choose(STEPS)(self, x)
            if 0 < result.size <= len(self.data) and result.ndim <= 5:
                self.values.append(self.shard(jnp.atleast_1d(result)))

    def inner(self, start, like, seed):
        """A few steps from `start`, for a loop's body or a branch, ending in the type of `like`."""
        body = Program(seed, self.data, self.shard)
        body.depth = self.depth + 1
        body.values = [*self.values[-2:], *start]
        body.grow(3)
        last = body.values[-1]
        if last.dtype != like.dtype:
            last = convert_exactly(last, like.dtype)
        return jnp.resize(last, like.shape)


def convert_exactly(x, dtype):
    if not jnp.issubdtype(dtype, jnp.floating):
        x = jnp.where(jnp.isfinite(x), x, 0).astype(np.int32)
    return small(x.astype(dtype))


@step
@step
@step
def arithmetic(p, x):
    y = p.like(x)
    op = p.choose([lax.add, lax.sub, lax.mul, lax.max, lax.min, lambda a, b: jnp.where(a < b, a, b + a)])
    return op(x, y) if op in (lax.max, lax.min) else small(op(x, y))


@step
def convert(p, x):
    return convert_exactly(x, p.choose(TYPES))


@step
def iota(p, x):
    return jnp.where(lax.broadcasted_iota(np.int32, x.shape, p.axis(x)) % 3 == 1, x, p.like(x))


@step
def transpose(p, x):
    return x.transpose(p.rng.permutation(x.ndim))


@step
def reshape(p, x):
    shape, left = [], x.size
    for _ in range(p.number(0, 3)):
        shape.append(p.choose([d for d in range(1, min(left, 130) + 1) if left % d == 0]))
        left //= shape[-1]
    return x.reshape(p.rng.permutation([*shape, left]))


@step
def broadcast(p, x):
    axis = p.number(0, x.ndim)
    return jnp.repeat(jnp.expand_dims(x, axis), p.choose([2, 3, 8, 17]), axis)


@step
def slice_or_reverse(p, x):
    starts = [p.number(0, size // 2) for size in x.shape]
    limits = [p.number(start + 1, size) for start, size in zip(starts, x.shape, strict=True)]
    x = lax.slice(x, starts, limits, [p.choose([1, 1, 2, 3]) for _ in starts]) if p.number(0, 2) else x
    return jnp.flip(x, p.axis(x)) if p.number(0, 1) else x


@step
def pad(p, x):
    config = [(0, 0, 0)] * x.ndim
    for _ in range(2):
        config[p.axis(x)] = (p.number(-1, 3), p.number(0, 9), p.choose([0, 0, 1, 2]))
    return lax.pad(x, p.fresh((), x.dtype), config)


@step
def concatenate(p, x):
    axis = p.axis(x)
    if p.number(0, 1):
        return jnp.roll(x, p.number(1, 9), axis)
    parts = [
        lax.slice_in_dim(p.like(x), 0, p.number(0, x.shape[axis]), axis=axis) for _ in range(p.number(1, 6))
    ]
    return jnp.concatenate([x, *parts], axis)


@step
def dynamic_slice_or_update(p, x):
    sizes = [p.number(1, size) for size in x.shape]
    window = lax.dynamic_slice(x, [p.indices((), size) for size in x.shape], sizes)
    if p.number(0, 2) == 0:
        return window
    update = small(window + p.like(window)) if p.number(0, 1) else p.like(window)
    return lax.dynamic_update_slice(x, update, [p.indices((), size) for size in x.shape])


@step
def gather(p, x):
    axis = p.axis(x)
    if p.number(0, 1):
        return jnp.take_along_axis(x, p.indices(x.shape, x.shape[axis]), axis, mode="clip")
    return jnp.take(x, p.indices((p.choose(p.sizes),), x.shape[axis]), axis, mode="fill", fill_value=1)


@step
def scatter(p, x):
    x = wide(x)
    axis = p.axis(x)
    kind = p.choose(["add", "max", "min"])

    def update(array, where, values):
        return getattr(array.at[(slice(None),) * axis + (where,)], kind)(values, mode="drop")

    count = p.choose(p.sizes[:12])
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    if axis == 0 or p.number(0, 1):
        return small(update(x, p.indices((count,), x.shape[axis]), p.fresh(shape, x.dtype)))
    axis -= 1
    return small(jax.vmap(update)(x, p.indices((len(x), count), x.shape[axis + 1]), p.fresh(shape, x.dtype)))


@step
@step
def reduce(p, x):
    axes = tuple({p.axis(x) for _ in range(p.number(1, 3))})
    kind = p.number(0, 4)
    if kind == 0:
        return small(jnp.argmax(x, axes[0]))
    if kind == 1:
        return jnp.any(x > 5, axes).astype(x.dtype)
    total = p.choose([jnp.sum, jnp.sum, jnp.max, jnp.min])(wide(x), axes, keepdims=kind == 2)
    return small(wide(x) - total if kind == 2 else total)


@step
def normalise(p, x):
    """Shaped like a softmax."""
    axis = -1 if p.number(0, 2) else p.axis(x)
    x = small(wide(x) - wide(x).max(axis, keepdims=True))
    return small(x + small(x.sum(axis, keepdims=True)))


@step
def attention(p, x):
    queries = jnp.atleast_2d(wide(x))
    *batch, _, width = queries.shape
    length = p.choose(p.sizes)
    if math.prod(queries.shape[:-1]) * length * width > 100 * len(p.data):
        return x
    keys, values = (p.fresh((*batch, length, width), queries.dtype) for _ in range(2))
    return small(normalise(p, small(queries @ keys.mT)) @ values)


@step
def largest(p, x):
    x = convert_exactly(x, np.int32)
    return small(lax.top_k(x * 13 + p.like(x), min(p.choose(p.sizes), x.shape[-1]))[p.number(0, 1)])


@step
def histogram(p, x):
    x = wide(x).reshape(-1, p.choose([1, x.shape[-1]]))
    rows = p.choose(p.sizes)
    return small(jax.ops.segment_sum(x, p.indices((len(x),), rows), rows))


@step
def running(p, x):
    return small(p.choose([lax.cumsum, lax.cummax])(wide(x), p.axis(x), reverse=bool(p.number(0, 1))))


@step
def sort(p, x):
    return lax.sort((x, p.like(x)), p.axis(x), num_keys=1)[p.number(0, 1)]


@step
def window(p, x):
    x = convert_exactly(convert_exactly(x, np.int32), np.float32)
    sizes, strides = [1] * x.ndim, [1] * x.ndim
    for axis in {p.axis(x), p.axis(x)}:
        sizes[axis], strides[axis] = min(p.number(1, 4), x.shape[axis]), p.number(1, 3)
    first, op = p.choose([(0.0, lax.add), (-np.inf, lax.max)])
    padding = p.choose(["SAME", "VALID"])
    pooled, pull_back = jax.vjp(lambda a: lax.reduce_window(a, first, op, sizes, strides, padding), x)
    return small(pull_back(p.like(pooled).clip(-3, 3))[0] if p.number(0, 1) else pooled)


@step
@step
def product(p, x):
    x = wide(x)
    axes = list(p.rng.permutation(x.ndim))
    summed = [axes.pop() for _ in range(p.number(1, min(2, x.ndim)))]
    batch = [axes.pop()] if axes and p.number(0, 1) else []
    sizes = [x.shape[axis] for axis in summed + batch] + [p.choose(p.sizes)]
    order = list(p.rng.permutation(len(sizes)))
    y = p.fresh([sizes[i] for i in order], x.dtype)
    places = [order.index(i) for i in range(len(sizes) - 1)]
    numbers = ((summed, places[: len(summed)]), (batch, places[len(summed) :]))
    if p.number(0, 1):
        x, y, numbers = y, x, tuple(pair[::-1] for pair in numbers)
    result = lax.dot_general(x, y, numbers)
    return small(transpose(p, result) if p.number(0, 1) else result)


@step
def convolution(p, x):
    groups, features, outputs = p.choose([1, 1, 2, 8]), p.choose([1, 3, 8, 16]), p.choose([1, 2, 5, 16, 24])
    layout = p.choose([("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW"), ("NHWC", "OIHW", "NCHW")])
    image = dict(N=p.number(1, 3), H=p.choose([4, 7, 8]), W=p.choose([5, 8, 16]), C=groups * features)
    kernel = dict(H=p.number(1, 3), W=p.number(1, 3), I=features, O=groups * outputs)
    x = jnp.resize(convert_exactly(x, np.int32).astype(np.float32), tuple(image[name] for name in layout[0]))
    w = p.fresh([kernel[name] for name in layout[1]], np.int32).astype(np.float32)
    strides = (p.number(1, 2), p.number(1, 2))
    padding = [(p.number(0, 2), p.number(1, 2)), (p.number(-1, 1), p.number(1, 2))]
    dilations = [(1, p.choose([1, 1, 2])), (p.choose([1, 1, 2]), 1)]
    result, pull_back = jax.vjp(
        lambda a, b: lax.conv_general_dilated(a, b, strides, padding, *dilations, layout, groups), x, w
    )
    return small(p.choose([result, *pull_back(small(result))]))


@step
def loop(p, x):
    if p.depth > 1:
        return x
    seed, limit, swaps = p.number(0, 2**30), p.number(0, 3), p.number(0, 1)

    def body(_, state):
        a, b = state
        new = p.inner([b, a], a, seed)
        return (b, new) if swaps else (new, a)

    trips = limit if p.number(0, 1) else p.fresh((), np.int32) % 4
    return lax.fori_loop(0, trips, body, (x, p.like(x)))[p.number(0, 1)]


@step
def branch(p, x):
    if p.depth > 1:
        return x
    seeds = [p.number(0, 2**30) for _ in range(2)]
    branches = [lambda a, seed=seed: p.inner([a], a, seed) for seed in seeds] + [lambda a: a]
    return lax.switch(p.fresh((), np.int32) % 3, branches, x)


def make(seed, shard=lambda x: x):
    """Returns a function and its argument. `shard` is applied to every value on the way."""
    rng = np.random.default_rng([seed, 1])
    data = rng.integers(-6, 7, MOST_LARGE_ELEMENTS if seed % 3 == 2 else MOST_ELEMENTS).astype(np.float32)
    if seed % 4 == 0:
        data[rng.integers(0, len(data), 300)] = rng.choice([np.nan, np.inf, -np.inf, -0.0], 300)

    def function(data):
        p = Program(seed, data, shard)
        p.values.append(p.fresh(p.shape(p.number(1, 4)), p.choose(TYPES)))
        p.grow(p.number(4, 12))
        return [p.values[-1], *(p.choose(p.values) for _ in range(3))]

    return function, data

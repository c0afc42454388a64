"""A whole row of a factor as one numba value, which LLVM keeps in vector registers.

The kernels' inner loops would run over the rank. They are too short for the compiler's own
vectorizer, which spends most of such a loop on set-up and remainder. Factors are instead padded
to one of a few widths, and a kernel is compiled for each width that it is called with.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import pack_array
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # Its type stub counts the context as an argument.
SIMD_WIDTH = 16
BinaryEmitter = Callable[[Any, Any, Any], Any]
_INT32 = ir.IntType(32)


def get_static_width(factor: np.ndarray) -> tuple[int, ...]:
    """Return a tuple with one element per SIMD vector; numba compiles for its length."""
    return (0,) * (factor.shape[1] // SIMD_WIDTH)


class SimdRow(types.Type):
    """The numba type of ``n_vectors`` vectors of ``SIMD_WIDTH`` floats."""

    def __init__(self, dtype: types.Float, n_vectors: int) -> None:
        self.dtype, self.n_vectors = dtype, n_vectors
        super().__init__(f"Row({dtype}, {n_vectors})")


@register_model(SimdRow)
class _SimdRowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: SimdRow) -> None:
        vector = ir.VectorType(manager.lookup(row.dtype).get_value_type(), SIMD_WIDTH)
        super().__init__(manager, row, ir.ArrayType(vector, row.n_vectors))


def _extract_vectors(builder: Any, row: Any) -> list[Any]:
    return [builder.extract_value(row, n) for n in range(row.type.count)]


def _get_vector_addresses(
    context: Any, builder: Any, factor: Any, row: SimdRow, args: Any
) -> list[Any]:
    data = context.make_array(factor)(context, builder, args[0]).data
    rows = builder.bitcast(data, context.get_value_type(row).as_pointer())
    return [builder.gep(rows, [args[1], _INT32(n)]) for n in range(row.n_vectors)]


def _shuffle_lanes(builder: Any, vector: Any, order: Sequence[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(order)), list(order))
    return builder.shuffle_vector(vector, vector, mask)


@intrinsic
def load_row(_: Any, factor: Any, index: Any, width: Any) -> Any:
    """Return ``factor[index]``, without a bounds check. ``width`` is ``get_static_width``'s."""
    row = SimdRow(factor.dtype, len(width))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        addresses = _get_vector_addresses(context, builder, factor, row, args)
        return pack_array(builder, [builder.load(address, align=4) for address in addresses])

    return row(factor, types.intp, width), emit


@intrinsic
def store_row(_: Any, factor: Any, index: Any, row: Any) -> Any:
    """Assign ``factor[index] = row``, without a bounds check."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        addresses = _get_vector_addresses(context, builder, factor, row, args)
        for vector, address in zip(_extract_vectors(builder, args[2]), addresses, strict=True):
            builder.store(vector, address, align=4)

    return types.void(factor, types.intp, row), emit


@intrinsic
def full_like_row(_: Any, like: Any, value: Any) -> Any:
    """Return a row of the type of ``like``, filled with ``value``."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        first = builder.insert_element(args[0].type.element(None), args[1], _INT32(0))
        return pack_array(
            builder, [_shuffle_lanes(builder, first, [0] * SIMD_WIDTH)] * like.n_vectors
        )

    return like(like, like.dtype), emit


def _emit_add(builder: Any, a: Any, b: Any) -> Any:
    # "contract" lets a multiply and an add fuse. Nothing is reordered, so sums are reproducible.
    return builder.fadd(a, b, flags=["contract"])


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _make_vectorwise_emitter(combine: BinaryEmitter) -> Callable[..., Any]:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pairs = zip(*(_extract_vectors(builder, row) for row in args), strict=True)
        return pack_array(builder, [combine(builder, a, b) for a, b in pairs])

    return emit


def _make_elementwise_intrinsic(combine: BinaryEmitter) -> Any:
    return intrinsic(lambda _, a, b: (a(a, a), _make_vectorwise_emitter(combine)))


def _make_reduction_intrinsic(combine: BinaryEmitter) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector = reduce(partial(combine, builder), _extract_vectors(builder, args[0]))
        while (half := vector.type.count // 2) > 0:
            halves = [_shuffle_lanes(builder, vector, range(i, i + half)) for i in (0, half)]
            vector = combine(builder, *halves)
        return builder.extract_element(vector, _INT32(0))

    return intrinsic(lambda _, row: (row.dtype(row), emit))


def _register_operator(symbol: Any, combine: BinaryEmitter) -> None:
    type_callable(symbol)(lambda _: lambda a, b: a if isinstance(a, SimdRow) and a == b else None)
    lower_builtin(symbol, SimdRow, SimdRow)(_make_vectorwise_emitter(combine))


_register_operator(operator.add, _emit_add)
_register_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_register_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_register_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
sum_row = _make_reduction_intrinsic(_emit_add)
max_row = _make_reduction_intrinsic(_emit_maximum)
maximum = _make_elementwise_intrinsic(_emit_maximum)
minimum = _make_elementwise_intrinsic(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
)
zero_below = _make_elementwise_intrinsic(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a.type(None), a)
)

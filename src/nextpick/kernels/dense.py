"""A dense layer's product for a block of rows, with the sums held in the processor's vector registers.

Numba's own loops store each sum after every few terms, which makes them nearly three times slower. BLAS is about as
fast as this, but rounds a row differently by its place in the batch.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nextpick.kernels.arrays import Array, inlined

BLOCK = 64  # rows
_UNITS = 4  # whose sums are kept at once


@inlined
def dense(inputs: Array, width: int, weights: Array, start: int, outputs: Array, units: int) -> int:
    """Apply one layer, and return where its weights end. Each sum starts from its bias, and adds the inputs in order.

    Args:
        inputs: float32 [inputs, BLOCK].
        width: How many of those it has.
        weights: From `start` on, its float32 [width, units] matrix and then its biases.
        start: A position in the weights.
        outputs: float32 [units or more, BLOCK].
        units: How many outputs it has.
    """
    whole = units - units % _UNITS
    for unit in range(0, whole, _UNITS):
        _several_units(inputs, width, weights, start, outputs, units, unit)
    for unit in range(whole, units):
        _one_unit(inputs, width, weights, start, outputs, units, unit)
    return start + (width + 1) * units


def _generate(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    """The code for `count` units from the last argument's. The others are those of `dense`."""
    inputs, weights, outputs = (
        context.make_array(signature.args[at])(context, builder, arguments[at]).data for at in (0, 2, 4)
    )
    _, width, _, start, _, units, first_unit = arguments
    has_wide_registers = "+avx512f" in context.codegen().magic_tuple()[2]
    lanes, vectors = (16, 4) if has_wide_registers else (8, 2)  # the sums must leave some registers free
    vector = ir.VectorType(ir.FloatType(), lanes)
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32"
    )

    def weight(line: Any, unit: int) -> Any:
        position = builder.add(builder.add(start, builder.mul(line, units)), builder.add(first_unit, units.type(unit)))
        one = builder.insert_element(vector(None), builder.load(builder.gep(weights, [position])), cgutils.int32_t(0))
        return builder.shuffle_vector(one, one, ir.VectorType(cgutils.int32_t, lanes)(None))

    def address(block: Any, line: Any, row: int) -> Any:
        position = builder.add(builder.mul(line, line.type(BLOCK)), line.type(row))
        return builder.bitcast(builder.gep(block, [position]), vector.as_pointer())

    for first_row in range(0, BLOCK, lanes * vectors):
        rows = range(first_row, first_row + lanes * vectors, lanes)
        sums = {
            (unit, row): cgutils.alloca_once_value(builder, weight(width, unit))
            for unit in range(count)
            for row in rows
        }
        with cgutils.for_range(builder, width) as loop:
            values = {row: builder.load(address(inputs, loop.index, row), align=4) for row in rows}
            for (unit, row), total in sums.items():
                term = [weight(loop.index, unit), values[row], builder.load(total)]
                builder.store(builder.call(multiply_add, term), total)
        for (unit, row), total in sums.items():
            line = builder.add(first_unit, units.type(unit))
            builder.store(builder.load(total), address(outputs, line, row), align=4)
    return context.get_dummy_value()


def _signature(inputs: Any, weights: Any, outputs: Any) -> Any:
    return types.void(inputs, types.int64, weights, types.int64, outputs, types.int64, types.int64)


def _type_several(
    _: Any, inputs: Any, width: Any, weights: Any, start: Any, outputs: Any, units: Any, unit: Any
) -> Any:
    return _signature(inputs, weights, outputs), partial(_generate, count=_UNITS)


def _type_one(_: Any, inputs: Any, width: Any, weights: Any, start: Any, outputs: Any, units: Any, unit: Any) -> Any:
    return _signature(inputs, weights, outputs), partial(_generate, count=1)


_several_units: Any = intrinsic(_type_several)
_one_unit: Any = intrinsic(_type_one)

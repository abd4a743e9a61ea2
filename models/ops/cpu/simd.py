"""A portable 16-lane SIMD type for Numba kernels, which LLVM maps to the CPU's vector registers.

Numba's auto-vectorizer handles neither gathers nor values that stay in registers across loops.
Vectors support `+ - * / & |`, with scalars broadcast, and `>=`, which yields a bit mask. Offsets
count the elements of a C-contiguous array of any rank.

Numba's cache tracks only a kernel's own file: after editing this one, delete `__pycache__`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe import numbers
from numba.extending import models, overload, register_model

# Numba removes the first parameter, the typing context, which its annotations do not reflect.
intrinsic: Callable[..., Callable[..., Any]] = numba.extending.intrinsic
trailing_zeros: Callable[..., Any] = numbers.trailing_zeros

LANES = 16
_INT32 = ir.IntType(32)
_FLOAT_FLAGS = ("contract",)  # allows fused multiply-add


def compile_kernel(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function for one signature: cached, without the GIL, with IEEE division."""
    return numba.njit(result(*arguments), cache=True, nogil=True, error_model="numpy")


def input_array(dtype: Any, ndim: int) -> Any:
    """Return the Numba type of a C-contiguous array that the kernel only reads."""
    return types.Array(dtype, ndim, "C", readonly=True)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


_FLOATS, _INTEGERS = Vector(types.float32), Vector(types.int32)


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, LANES), list(lanes))
    return builder.shuffle_vector(vector, vector, mask)


def _broadcast(context: Any, builder: Any, value: Any, source: Any, vector: Vector) -> Any:
    if isinstance(source, Vector):
        return value
    scalar = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(context.get_value_type(vector)(None), scalar, _INT32(0))
    return _shuffle(builder, first, [0] * LANES)


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    pointer = builder.gep(data, [arguments[1]])
    return builder.bitcast(
        pointer, context.get_value_type(Vector(signature.args[0].dtype)).as_pointer()
    )


def _load_lanes(context: Any, builder: Any, signature: Any, arguments: Any, element: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    result = ir.VectorType(element, LANES)(None)
    for lane in map(_INT32, range(LANES)):
        offset = builder.zext(builder.extract_element(arguments[1], lane), ir.IntType(64))
        pointer = builder.bitcast(builder.gep(data, [offset]), element.as_pointer())
        result = builder.insert_element(result, builder.load(pointer, align=1), lane)
    return result


def _deinterleave(builder: Any, vector: Any) -> list[Any]:
    return [_shuffle(builder, vector, range(start, 2 * LANES, 2)) for start in (0, 1)]


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Return `array.flat[offset : offset + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments), align=1)

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Assign `vector` to `array.flat[offset : offset + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _get_pointer(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    return types.void(array, types.intp, Vector(array.dtype)), generate


@intrinsic
def gather(_: Any, array: Any, offsets: Any) -> Any:
    """Return `array.flat[offsets]` for an int32 vector of `offsets` >= 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load_lanes(
            context, builder, signature, arguments, context.get_value_type(array.dtype)
        )

    return Vector(array.dtype)(array, _INTEGERS), generate


@intrinsic
def gather_pairs(_: Any, array: Any, offsets: Any) -> Any:
    """Return `gather` at `offsets` and at `offsets + 1` of float32, with one load per lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = _load_lanes(context, builder, signature, arguments, ir.DoubleType())
        floats = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * LANES))
        return context.make_tuple(builder, signature.return_type, _deinterleave(builder, floats))

    return types.UniTuple(_FLOATS, 2)(array, _INTEGERS), generate


@intrinsic
def broadcast(_: Any, scalar: Any) -> Any:
    """Return a float32 or int32 vector with `scalar` in each lane."""
    vector = _FLOATS if isinstance(scalar, types.Float) else _INTEGERS
    return vector(scalar), lambda context, builder, _, values: _broadcast(
        context, builder, values[0], scalar, vector
    )


@intrinsic
def convert(_: Any, vector: Any) -> Any:
    """Convert int32 to float32, or truncate float32, which must be in range, to int32."""
    result, instruction = (_INTEGERS, "fptosi") if vector == _FLOATS else (_FLOATS, "sitofp")
    return result(vector), lambda context, builder, _, values: getattr(builder, instruction)(
        values[0], context.get_value_type(result)
    )


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """Return the square roots of a float32 vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(arguments[0].type, [arguments[0].type])
        name = f"llvm.sqrt.v{LANES}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, name), arguments
        )

    return _FLOATS(_FLOATS), generate


def _define_reduction(combine: Callable[..., Any]) -> Any:
    """Return an intrinsic that reduces a float32 vector to a scalar."""

    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            result = arguments[0]
            for bit in reversed(range(LANES.bit_length() - 1)):
                swapped = _shuffle(builder, result, (lane ^ (1 << bit) for lane in range(LANES)))
                result = combine(builder, result, swapped)
            return builder.extract_element(result, _INT32(0))

        return types.float32(_FLOATS), generate

    return apply


def _define_binary(
    on_floats: Callable[..., Any] | None, on_integers: Callable[..., Any] | None, result: Any = None
) -> Any:
    """Return an intrinsic of two operands, of which one may be a scalar."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        vector = a if isinstance(a, Vector) else b
        emit = on_floats if vector == _FLOATS else on_integers

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            assert emit, f"unsupported operation on {vector}"
            operands = zip(arguments, signature.args, strict=True)
            return emit(
                builder, *(_broadcast(context, builder, *pair, vector) for pair in operands)
            )

        return (result or vector)(a, b), generate

    return apply


def _overload_operator(function: Callable[..., Any], implementation: Any) -> None:
    @overload(function)
    def select(a: Any, b: Any) -> Any:
        def apply(a: Any, b: Any) -> Any:
            return implementation(a, b)

        return apply if isinstance(a, Vector) or isinstance(b, Vector) else None


def _emit_instruction(name: str | None, **options: Any) -> Callable[..., Any] | None:
    return (lambda builder, a, b: getattr(builder, name)(a, b, **options)) if name else None


def _define_selection(comparison: str) -> Any:
    """Return `a` where `a comparison b`, else `b`: a NaN in `a` yields `b`."""
    return _define_binary(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b),
        lambda builder, a, b: builder.select(builder.icmp_signed(comparison, a, b), a, b),
    )


def _emit_bit_mask(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">=", a, b), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


def _emit_pair_products(builder: Any, a: Any, b: Any) -> Any:
    """LLVM recognizes this pattern as x86's `pmaddwd`."""
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(x, narrow), wide) for x in (a, b)))
    return builder.add(*_deinterleave(builder, products))


maximum, minimum = _define_selection(">"), _define_selection("<")
sum_lanes = _define_reduction(lambda builder, a, b: builder.fadd(a, b))
max_lanes = _define_reduction(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)
dot_pairs = _define_binary(None, _emit_pair_products)
"""Read each int32 lane as two int16, and return the inner product of each lane's pairs."""

_overload_operator(operator.ge, _define_binary(_emit_bit_mask, None, types.int64))
for _function, _on_floats, _on_integers in (
    (operator.add, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.truediv, "fdiv", None),
    (operator.and_, None, "and_"),
    (operator.or_, None, "or_"),
):
    _overload_operator(
        _function,
        _define_binary(
            _emit_instruction(_on_floats, flags=_FLOAT_FLAGS), _emit_instruction(_on_integers)
        ),
    )

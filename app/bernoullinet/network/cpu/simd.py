"""SIMD primitives for the CPU kernels, as Numba intrinsics.

They take raw pointers and check no bounds. Rows are zero-padded to whole panels of `PAD_WIDTH` consecutive columns.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

from llvmlite import ir

from bernoullinet.jit.compiler import FUSED_MATH, cgutils, intrinsic, jit_helper, types
from bernoullinet.jit.machine_code import get_cpu_features

PAD_WIDTH = 16
HAS_AVX512 = "+avx512f" in get_cpu_features()
REGISTER_COUNT, VECTOR_BYTES = (32, 64) if HAS_AVX512 else (16, 32)  # NEON's 32 x 16 bytes act as 16 x 32
I32, I64 = ir.IntType(32), ir.IntType(64)

IRValue = Any  # an llvmlite value, during code generation
Pointer = Any  # a `CPointer`, in compiled code

jit_pass = partial(jit_helper, fastmath=FUSED_MATH, _nrt=False)  # for helpers that allocate no array


class SimdBuilder:
    """Emits LLVM vector instructions for one element type. An index may be an `IRValue` or an int."""

    def __init__(self, context: Any, builder: Any, dtype: Any) -> None:
        self.builder, self.element_type = builder, context.get_value_type(dtype)
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        self.zero = ir.VectorType(self.element_type, self.lanes)(None)
        # Not `get_cpu_features`: Numba disables AVX for NUMBA_ENABLE_AVX=0, and for some virtual machines' CPU models.
        _, _, self._enabled_features = context.codegen().magic_tuple()

    def get_ptr(self, pointer: IRValue, row: IRValue, stride: IRValue = 1, column: IRValue = 0) -> IRValue:
        row, stride, column = map(_as_index, (row, stride, column))
        return self.builder.gep(pointer, [self.builder.add(self.builder.mul(row, stride), column)], inbounds=True)

    def allocate(self, count: int) -> IRValue:
        """Return a stack buffer of `count` elements, aligned to a cache line."""
        memory = cgutils.alloca_once(self.builder, self.element_type, count)
        memory.align = 64
        return memory

    def load(self, pointer: IRValue, lanes: int | None = None) -> IRValue:
        vector_type = ir.VectorType(pointer.type.pointee, lanes or self.lanes)
        return self.builder.load(self.builder.bitcast(pointer, vector_type.as_pointer()), align=4)

    def store(self, vector: IRValue, pointer: IRValue) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=4)

    def clip(self, vector: IRValue, low: IRValue, high: IRValue) -> IRValue:
        """Clip `vector` to [low, high]. NaN becomes `low`."""
        maximum = self.builder.select(self.builder.fcmp_ordered(">", vector, low), vector, low)
        return self.builder.select(self.builder.fcmp_ordered("<", maximum, high), maximum, high)

    def shuffle(self, a: IRValue, b: IRValue, lanes: list[int]) -> IRValue:
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(lanes))

    def permute(self, vector: IRValue, indices: IRValue) -> IRValue:
        """Return `vector[indices]` for a runtime vector of indices."""
        feature, name = ("+avx512f", "avx512.permvar.sf.512") if HAS_AVX512 else ("+avx2", "avx2.permps")
        if feature in self._enabled_features and isinstance(self.element_type, ir.FloatType):
            return self.call(f"llvm.x86.{name}", vector.type, vector, indices)
        result = self.zero
        for lane in map(I32, range(self.lanes)):
            element = self.builder.extract_element(vector, self.builder.extract_element(indices, lane))
            result = self.builder.insert_element(result, element, lane)
        return result

    def broadcast(self, scalar: IRValue, lanes: int | None = None) -> IRValue:
        first = self.builder.insert_element(self.zero, scalar, I32(0))
        return self.shuffle(first, first, [0] * (lanes or self.lanes))

    def pin_to_register(self, pointer: IRValue) -> IRValue:
        """Hide from LLVM how `pointer` was computed, so that it keeps the value instead of recomputing it in a loop."""
        return self.builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], False)

    def prefetch(self, pointer: IRValue, level: int = 2) -> None:
        """Prefetch the cache line at `pointer`, which may be out of bounds, into the cache of `level`."""
        address = self.builder.bitcast(pointer, cgutils.voidptr_t)
        self.call("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(4 - level), I32(1))

    def call(self, name: str, result_type: Any, *arguments: IRValue) -> IRValue:
        function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, function_type, name), arguments)

    def multiply_add(self, total: IRValue, a: IRValue, b: IRValue) -> IRValue:
        return self.builder.fadd(total, self.builder.fmul(a, b, flags=("contract",)), flags=("contract",))

    def create_variable(self, value: IRValue) -> IRValue:
        return cgutils.alloca_once_value(self.builder, value)

    def accumulate(self, variable: IRValue, a: IRValue, b: IRValue) -> None:
        self.builder.store(self.multiply_add(self.builder.load(variable), a, b), variable)

    def divide_up(self, count: IRValue, divisor: int) -> IRValue:
        return self.builder.udiv(self.builder.add(count, I64(divisor - 1)), I64(divisor))

    def round_up(self, count: IRValue) -> IRValue:
        """Return `count` rounded up to whole vectors."""
        return self.builder.mul(self.divide_up(count, self.lanes), I64(self.lanes))

    def align_stop(self, start: IRValue, stop: IRValue, step: int) -> IRValue:
        """Return `stop` rounded down to `start` plus a multiple of `step`."""
        return self.builder.sub(stop, self.builder.urem(self.builder.sub(stop, start), I64(step)))

    def is_equal(self, index: IRValue, value: int) -> IRValue:
        return self.builder.icmp_signed("==", index, I64(value))

    @contextmanager
    def emit_loop(self, start: IRValue, stop: IRValue, step: int = 1) -> Iterator[IRValue]:
        with cgutils.for_range_slice(self.builder, *map(_as_index, (start, stop, step))) as (index, _):
            yield index

    def emit_lane_loops(self, count: IRValue) -> Iterator[tuple[IRValue, int]]:
        """Emit loops over `count` elements by vectors, half vectors, then scalars. Yield each's index and lanes."""
        start = I64(0)
        for lanes in (self.lanes, self.lanes // 2, 1):
            stop = self.align_stop(start, count, lanes)
            with self.emit_loop(start, stop, lanes) as k:
                yield k, lanes
            start = stop


def _as_index(value: IRValue) -> IRValue:
    return I64(value) if isinstance(value, int) else value


def simd_intrinsic(emit: Callable[..., Any], get_result_type: Callable[[Any], Any] = lambda _: types.void) -> Any:
    """Wrap `emit(simd, *arguments)` as an intrinsic. Its callers omit `simd`.

    The first argument is a pointer or an array, or a tuple that starts with one. Its dtype is the element type of
    `simd`, and the argument of `get_result_type`. Integers arrive as int64, tuples as lists, and arrays as structs.
    """

    @wraps(emit)
    def define_intrinsic(_: Any, *argument_types: Any) -> Any:
        first_type = argument_types[0]
        dtype = (first_type[0] if isinstance(first_type, types.BaseTuple) else first_type).dtype

        def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> IRValue:
            def convert_argument(value: IRValue, value_type: Any) -> Any:
                if isinstance(value_type, types.Array):
                    return context.make_array(value_type)(context, builder, value)
                return cgutils.unpack_tuple(builder, value) if isinstance(value_type, types.BaseTuple) else value

            return emit(SimdBuilder(context, builder, dtype), *map(convert_argument, arguments, signature.args))

        widened_types = (types.int64 if isinstance(item, types.Integer) else item for item in argument_types)
        return get_result_type(dtype)(*widened_types), emit_ir

    return intrinsic(define_intrinsic)


@partial(simd_intrinsic, get_result_type=lambda dtype: types.CPointer(dtype))
def get_ptr(simd: SimdBuilder, memory: IRValue, offset: IRValue) -> IRValue:
    """Return a pointer `offset` elements past the start of `memory`, which is an array or a pointer."""
    return simd.builder.gep(memory if isinstance(memory, ir.Value) else memory.data, [offset], inbounds=True)


@intrinsic
def allocate_scratch(_: Any, pointer: Any, count: Any) -> Any:
    """Return a stack buffer of `count` elements of `pointer`'s element type. `count` must be a constant."""

    def emit_ir(context: Any, builder: Any, *_: Any) -> IRValue:
        return SimdBuilder(context, builder, pointer.dtype).allocate(count.literal_value)

    return (pointer(pointer, count), emit_ir) if isinstance(count, types.IntegerLiteral) else None


@partial(simd_intrinsic, get_result_type=lambda dtype: types.CPointer(dtype))
def allocate_zeros(simd: SimdBuilder, pointer: IRValue) -> IRValue:
    """Return a stack buffer of `PAD_WIDTH` zeros of `pointer`'s element type."""
    simd.store(ir.VectorType(simd.element_type, PAD_WIDTH)(None), memory := simd.allocate(PAD_WIDTH))
    return memory


@simd_intrinsic
def prefetch(simd: SimdBuilder, pointer: IRValue) -> None:
    simd.prefetch(pointer)


@simd_intrinsic
def copy_elements(simd: SimdBuilder, out: IRValue, source: IRValue, count: IRValue) -> None:
    """Copy any `count` of elements. Inlined, because for short rows a call to memcpy costs more than the copy."""
    for k, lanes in simd.emit_lane_loops(count):
        simd.store(simd.load(simd.get_ptr(source, k), lanes), simd.get_ptr(out, k))


@simd_intrinsic
def add_scaled(simd: SimdBuilder, out: IRValue, y: IRValue, scale: IRValue, x: IRValue) -> None:
    """Set out[k] = y[k] + scale * x[k] for k < `PAD_WIDTH`. `scale` is an integer or an element."""
    factor = simd.broadcast(simd.builder.sitofp(scale, simd.element_type) if scale.type == I64 else scale, PAD_WIDTH)
    simd.store(simd.multiply_add(simd.load(y, PAD_WIDTH), factor, simd.load(x, PAD_WIDTH)), out)


@simd_intrinsic
def transpose_square(simd: SimdBuilder, out: IRValue, out_stride: IRValue, A: IRValue, a_stride: IRValue) -> None:
    """Write the transpose of A [PAD_WIDTH x PAD_WIDTH] to `out`. The strides are between rows."""
    half = simd.lanes // 2
    masks = [[start + k // 2 + k % 2 * simd.lanes for k in range(simd.lanes)] for start in (0, half)]
    with simd.emit_loop(0, PAD_WIDTH, simd.lanes) as i, simd.emit_loop(0, PAD_WIDTH, simd.lanes) as j:
        square = [simd.load(simd.get_ptr(simd.get_ptr(A, i, a_stride, j), r, a_stride)) for r in range(simd.lanes)]
        for _ in range(half.bit_length()):  # log2(lanes) perfect shuffles transpose a square
            square = [simd.shuffle(square[r], square[r + half], mask) for r in range(half) for mask in masks]
        for r, vector in enumerate(square):
            simd.store(vector, simd.get_ptr(simd.get_ptr(out, j, out_stride, i), r, out_stride))

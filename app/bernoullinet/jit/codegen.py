"""Compiles a function with Numba to an object file, which `machine_code` can load without importing Numba."""

import sys
from collections.abc import Callable, Set
from functools import reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.pythonapi import PythonAPI
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from bernoullinet.jit.machine_code import METHOD_SYMBOL, MachineCode

METH_FASTCALL = 0x80
LAYOUT_FLAGS, WRITABLE_FLAG = {"A": 0, "C": 0x1, "F": 0x2}, 0x400  # NumPy's NPY_ARRAY_* flags

_POINTER, _BYTE, _INT, _SIZE = cgutils.voidptr_t, cgutils.int8_t, cgutils.int32_t, cgutils.intp_t
_OBJECT_HEADER = ir.ArrayType(_BYTE, object.__basicsize__)
# The leading fields of PyArrayObject and PyArray_Descr, which NumPy 2's ABI fixes.
_ARRAY_FIELDS = {
    "header": _OBJECT_HEADER,
    "data": _POINTER,
    "ndim": _INT,
    "shape": _SIZE.as_pointer(),
    "strides": _SIZE.as_pointer(),
    "base": _POINTER,
    "dtype": _POINTER,
    "flags": _INT,
}
_DTYPE_FIELDS = {
    "header": _OBJECT_HEADER,
    "type": _POINTER,
    "kind": _BYTE,
    "char": _BYTE,
    "byteorder": _BYTE,
    "num": _INT,
    "flags": ir.IntType(64),
    "itemsize": _SIZE,
}


def create_helper(function: Callable[..., Any], fastmath: Set[str], **options: Any) -> Any:
    """Return a Numba dispatcher that only compiled code can call."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": _HelperCompiler}
    return numba.njit(fastmath=set(fastmath), error_model="numpy", **options)(function)


def resolve_type(value: Any) -> Any:
    """Return the Numba type of a helper or an intrinsic, which may have been created during this compilation."""
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(value)


@global_compiler_lock
def compile_function(function: Callable[..., Any], signature: tuple[Any, ...], fastmath: Set[str]) -> MachineCode:
    """Compile `function` for `signature`, which holds an `ArrayType` or a dtype for each argument."""
    argument_types = tuple(
        numba.from_dtype(item)
        if isinstance(item, np.dtype)
        else types.Array(numba.from_dtype(item.dtype), item.ndim, item.layout, readonly=not item.writable)
        for item in signature
    )
    dispatcher = create_helper(function, fastmath)
    dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    library = _UnloadedLibrary(result.target_context.codegen(), function.__qualname__)
    module = library.create_ir_module("wrapper")
    constants = _emit_wrapper(module, result)
    library.add_ir_module(module)
    library.add_linking_library(result.library)
    library.add_linking_library(rtsys.library)
    library.finalize()
    return MachineCode(library.codegen._tm.emit_object(library._final_module), constants)


class _UnloadedLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _finalize_final_module(self) -> None:
        """Leave the module out of Numba's execution engine."""
        self._finalized = True


class _HelperLibrary(_UnloadedLibrary):
    def _optimize_final_module(self) -> None:
        """Do nothing: the calling kernel is optimised as a whole."""


class _HelperCompiler(Compiler):  # type: ignore[misc]
    """Defers a helper's optimisation and code generation, which Numba would repeat at every level of callers."""

    def compile_extra(self, function: Any) -> Any:
        target_context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.library = _HelperLibrary(target_context.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        entry_point = list[None]().append  # Numba keys functions by entry point, which must be a distinct built-in
        target_context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


class _WrapperAPI(PythonAPI):  # type: ignore[misc]
    """Reads Python constants from the list that is the wrapper's `self`. Numba's unpickling would import Numba."""

    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self.constants: list[Any] = []

    def add_const(self, value: Any) -> int:
        self.constants.append(value)
        return len(self.constants) - 1

    def read_const(self, index: int) -> Any:
        return self.list_getitem(self.builder.function.args[0], index)

    def serialize_object(self, value: Any) -> int:
        return self.add_const(value)

    def unserialize(self, index: int) -> Any:
        self.incref(value := self.read_const(index))
        return value

    def require(self, condition: Any, message: str) -> None:
        """Emit code that raises TypeError with `message` unless `condition` is true."""
        with cgutils.if_unlikely(self.builder, self.builder.not_(condition)):
            self.err_set_string("PyExc_TypeError", message)
            self.builder.ret(self.get_null_object())


def _emit_wrapper(module: Any, result: Any) -> list[Any]:
    """Emit a METH_FASTCALL function that calls the compiled `result`, and its PyMethodDef. Return its constants."""
    context, descriptor = result.target_context, result.fndesc
    name, argument_types = descriptor.qualname, descriptor.argtypes
    wrapper = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER, _POINTER.as_pointer(), _SIZE]), "call_kernel")
    builder = ir.IRBuilder(wrapper.append_basic_block())
    api, (_, objects, object_count) = _WrapperAPI(context, builder), wrapper.args
    has_all_arguments = builder.icmp_signed("==", object_count, _SIZE(len(argument_types)))
    api.require(has_all_arguments, f"{name}: expected {len(argument_types)} arguments")
    arguments = []
    for index, (parameter, argument_type) in enumerate(zip(descriptor.args, argument_types, strict=True)):
        value = builder.load(builder.gep(objects, [_SIZE(index)]))
        arguments.append(_unbox_argument(api, argument_type, value, f"{name}: expected {parameter} of {argument_type}"))
    kernel = context.declare_function(module, descriptor)
    thread_state = api.save_thread()
    status, returned = context.call_conv.call_function(
        builder, kernel, descriptor.restype, argument_types, arguments, ["noinline"]
    )
    api.restore_thread(thread_state)
    with builder.if_then(status.is_ok, likely=True):
        builder.ret(api.from_native_return(descriptor.restype, returned, api))
    context.call_conv.raise_error(builder, context.get_python_api(builder), status)
    builder.ret(api.get_null_object())
    fields = [context.insert_const_string(module, name), wrapper, _INT(METH_FASTCALL), _POINTER(None)]
    definition = ir.Constant.literal_struct(fields)
    ir.GlobalVariable(module, definition.type, METHOD_SYMBOL).initializer = definition
    return api.constants


def _unbox_argument(api: _WrapperAPI, argument_type: Any, value: Any, message: str) -> Any:
    """Emit code that checks and converts one argument. An array is borrowed, without a reference count."""
    context, builder = api.context, api.builder
    if not isinstance(argument_type, types.Array):
        scalar = api.to_native_value(argument_type, value)
        api.require(builder.not_(scalar.is_error), message)
        return scalar.value
    is_subtype = cgutils.get_or_insert_function(api.module, ir.FunctionType(_INT, [_POINTER] * 2), "PyType_IsSubtype")
    is_array = builder.call(is_subtype, [api.get_type(value), api.read_const(api.add_const(np.ndarray))])
    api.require(cgutils.is_true(builder, is_array), message)
    fields = _load_fields(builder, value, _ARRAY_FIELDS)
    dtype, expected_dtype = _load_fields(builder, fields["dtype"], _DTYPE_FIELDS), np.dtype(str(argument_type.dtype))
    required_flags = _INT(LAYOUT_FLAGS[argument_type.layout] | WRITABLE_FLAG * argument_type.mutable)
    checks = [
        builder.icmp_signed("==", fields["ndim"], _INT(argument_type.ndim)),
        builder.icmp_signed("==", builder.and_(fields["flags"], required_flags), required_flags),
        builder.icmp_signed("==", dtype["kind"], _BYTE(ord(expected_dtype.kind))),
        builder.icmp_signed("==", dtype["itemsize"], _SIZE(expected_dtype.itemsize)),
        builder.icmp_signed("!=", dtype["byteorder"], _BYTE(ord(">" if sys.byteorder == "little" else "<"))),
    ]
    api.require(reduce(builder.and_, checks), message)
    shape, strides = (
        [builder.load(builder.gep(fields[name], [_SIZE(axis)])) for axis in range(argument_type.ndim)]
        for name in ("shape", "strides")
    )
    array = context.make_array(argument_type)(context, builder)
    data = builder.bitcast(fields["data"], array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=expected_dtype.itemsize, meminfo=None
    )
    return array._getvalue()


def _load_fields(builder: Any, pointer: Any, field_types: dict[str, Any]) -> dict[str, Any]:
    struct = builder.bitcast(pointer, ir.LiteralStructType(field_types.values()).as_pointer())
    return {name: builder.load(cgutils.gep(builder, struct, 0, index)) for index, name in enumerate(field_types)}

"""A kernel's memory under one pointer.

Numba passes a tuple of arrays field by field, from Python and between compiled functions, which costs more
than a control period's work. A `Bundle` keeps a table of its members' addresses and shapes instead, and compiled code
reads `bundle.name` from that table.
"""

from ctypes import Structure, addressof
from typing import Any, NoReturn

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, lower_getattr_generic, models, register_model, typeof_impl, unbox

_WORDS = 4  # for each member: its address, and up to three dimensions


class Bundle:
    """Subclasses declare members: C-contiguous arrays, records or bundles. None may be replaced later."""

    def __init__(self, **members: Any) -> None:
        if members.keys() != type(self).__annotations__.keys():
            raise TypeError(f"{type(self).__name__} needs exactly its declared members")
        table = np.zeros((len(members), _WORDS), np.intp)
        for row, name in zip(table, type(self).__annotations__, strict=True):
            member = members[name]
            if isinstance(member, Bundle):
                row[0] = member.address
            elif isinstance(member, np.ndarray):
                row[: 1 + member.ndim] = member.ctypes.data, *member.shape
            else:
                row[0] = addressof(member)
        vars(self).update(members, _table=table, address=table.ctypes.data)

    address: int

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"kernels hold the address of {name}; write into it instead")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a copy would hold the original's addresses")


class _BundleType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, members: dict[str, Any]) -> None:
        self.members = members
        super().__init__(name=name)


def _member_type(member: object) -> Any:
    return numba.from_dtype(np.dtype(type(member))) if isinstance(member, Structure) else numba.typeof(member)


def _type_of(bundle: Bundle, context: object) -> _BundleType:
    members = {name: _member_type(getattr(bundle, name)) for name in type(bundle).__annotations__}
    if any(isinstance(member, types.Array) and member.layout != "C" for member in members.values()):
        raise TypeError("the arrays of a bundle must be C-contiguous")
    return _BundleType(type(bundle).__name__, members)


class _BundleModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, bundle: _BundleType) -> None:
        super().__init__(manager, bundle, cgutils.intp_t.as_pointer())


class _Members(AttributeTemplate):  # type: ignore[misc]
    key = _BundleType

    def generic_resolve(self, bundle: _BundleType, name: str) -> Any:
        return bundle.members.get(name)


def _unbox(bundle: _BundleType, value: Any, call: Any) -> Any:
    address = call.pyapi.object_getattr_string(value, "address")
    pointer = call.builder.bitcast(call.pyapi.long_as_voidptr(address), cgutils.intp_t.as_pointer())
    call.pyapi.decref(address)
    return NativeValue(pointer)


def _read_member(context: Any, builder: Any, bundle: _BundleType, table: Any, name: str) -> Any:
    def word(offset: int) -> Any:
        value = builder.load(builder.gep(table, [cgutils.intp_t(_WORDS * list(bundle.members).index(name) + offset)]))
        # The table never changes, so LLVM may hoist these loads out of loops that write to memory.
        value.set_metadata("invariant.load", ir.Module.add_metadata(builder.module, []))
        return value

    member = bundle.members[name]
    if not isinstance(member, types.Array):
        return builder.inttoptr(word(0), context.get_value_type(member))
    array = context.make_array(member)(context, builder)
    shape = [word(1 + axis) for axis in range(member.ndim)]
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(member.dtype)))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.inttoptr(word(0), array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


typeof_impl.register(Bundle)(_type_of)
register_model(_BundleType)(_BundleModel)
infer_getattr(_Members)
unbox(_BundleType)(_unbox)
lower_getattr_generic(_BundleType)(_read_member)

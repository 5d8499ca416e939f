"""What compiled envs need that Numba lacks: records at an address, and the pool's generator."""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from rlcore import _core

# By name, so that cached code holds no address.
for _name, _address in _core.rng_functions.items():
    llvmlite.binding.add_symbol(f"rlcore_{_name}", _address)
_uniform = types.ExternalFunction(
    "rlcore_uniform", types.float64(types.intp, types.float64, types.float64)
)
_normal = types.ExternalFunction("rlcore_normal", types.float64(types.intp))


class RngType(types.Type):  # type: ignore[misc]
    """The address of an env's generator."""


RNG = RngType("rng")


@extending.register_model(RngType)
class _RngModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, cgutils.intp_t)


def _same(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return values[0]


def _bytes_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, cgutils.voidptr_t)


@extending.intrinsic
def rng_at(typing: Any, address: Any) -> Any:
    return RNG(types.intp), _same


@extending.intrinsic
def _address_of(typing: Any, rng: Any) -> Any:
    return types.intp(RNG), _same


# Numba wants the two signatures of an overload alike, and a lambda can have no annotations.
@extending.overload_method(RngType, "uniform")
def _(rng, low=0.0, high=1.0):  # type: ignore[no-untyped-def]
    return lambda rng, low=0.0, high=1.0: _uniform(_address_of(rng), low, high)


@extending.overload_method(RngType, "normal")
def _(rng, mean=0.0, deviation=1.0):  # type: ignore[no-untyped-def]
    return lambda rng, mean=0.0, deviation=1.0: mean + deviation * _normal(_address_of(rng))


@extending.overload_method(RngType, "below")
def _(rng, count):  # type: ignore[no-untyped-def]
    def below(rng, count):  # type: ignore[no-untyped-def]
        if count < 1:
            raise ValueError
        return int(rng.uniform(0, count))

    return below


@extending.intrinsic
def record_at(typing: Any, address: Any, dtype: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return dtype.dtype(types.intp, dtype), lower


@extending.intrinsic
def pointer_at(typing: Any, address: Any, dtype: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(types.intp, dtype), lower


@extending.intrinsic
def read_only(typing: Any, array: Any) -> Any:
    return array.copy(readonly=True)(array), _same


@extending.intrinsic
def clear(typing: Any, address: Any, size: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cgutils.memset(builder, _bytes_at(builder, values[0]), values[1], 0)

    return types.void(types.intp, types.intp), lower


@extending.intrinsic
def copy(typing: Any, to: Any, source: Any, size: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        ends = (_bytes_at(builder, address) for address in values[:2])
        cgutils.raw_memcpy(builder, *ends, values[2], 1)

    return types.void(types.intp, types.intp, types.intp), lower


@extending.intrinsic
def on_stack(typing: Any, dtype: Any) -> Any:
    """The address of room for one record, for as long as the caller runs."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.ArrayType(cgutils.int8_t, dtype.dtype.size))
        room.align = 16
        return builder.ptrtoint(room, cgutils.intp_t)

    return types.intp(dtype), lower

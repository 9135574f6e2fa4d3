"""Adam's 8-bit moments in plain PyTorch. csrc/math/adam_8bit.h has the same formulas."""

import torch
from torch import Tensor
from torch.nn.functional import pad

BLOCK = 256
_FINEST, _COARSEST = 16, 23
_OVERFLOW = 2.0**126
_WORD = 2**32 - 1


def byte_count(param: Tensor) -> int:
    """Of one moment: a word for each block, a code for each element, and a byte for each axis."""
    return 4 * -(-param.numel() // BLOCK) + param.numel() + param.dim()


def memory_order(param: Tensor) -> list[int]:
    """The axes from the outermost to the innermost, which is the order of the codes."""
    strides = [
        stride if size > 1 else torch.inf
        for size, stride in zip(param.shape, param.stride(), strict=True)
    ]
    return sorted(range(param.dim()), key=lambda axis: -strides[axis])


def stored_order(moment: Tensor, param: Tensor) -> list[int]:
    """The `memory_order` that the moment was coded in. It waits for the device."""
    order = moment[len(moment) - param.dim() :].tolist()
    return order if any(order) else memory_order(param)  # zero_() resets a moment, and these too


def zeros(moment: Tensor, param: Tensor) -> Tensor:
    """Makes a moment of zeros out of `byte_count` bytes."""
    moment.zero_()[len(moment) - param.dim() :] = torch.tensor(memory_order(param))
    return moment


def _blocks(values: Tensor) -> Tensor:
    return pad(values.reshape(-1), (0, -values.numel() % BLOCK)).view(-1, BLOCK)


def _parts(moment: Tensor, size: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The bytes of the windows, and the codes."""
    start = 4 * -(-size // BLOCK)
    return moment[:start], moment[start : start + size].view(dtype)


def _anchor(second_bits: Tensor) -> Tensor:
    return (second_bits >> 1) & 0x7F800000


def decode(first: Tensor, second: Tensor, param: Tensor, order: list[int]) -> list[Tensor]:
    """Both moments in float32, shaped like `param`. bfloat16 holds them exactly too."""
    size, found = param.numel(), []
    for moment, dtype in ((first, torch.int8), (second, torch.uint8)):
        windows, codes = _parts(moment, size, dtype)
        found += [windows.clone().view(torch.int32)[:, None], _blocks(codes).int()]
    scale, first_codes, window, second_codes = found
    bits = ((second_codes << (window & 31)) + (window & ~31)) * (second_codes != 0)
    moments = first_codes * (_anchor(bits) + scale).view(torch.float32), bits.view(torch.float32)
    shape = [param.shape[axis] for axis in order]
    axes = [order.index(axis) for axis in range(param.dim())]
    return [moment.view(-1)[:size].view(shape).permute(axes) for moment in moments]


def _spread(count: int, offset: Tensor) -> Tensor:
    return (torch.arange(count, device=offset.device) * 0xC13FA9A9 + offset) & _WORD


def _scrambled(bits: Tensor) -> Tensor:
    bits = (bits * 0x9E3779B9) & _WORD
    for shift, factor in ((15, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = ((bits ^ (bits >> shift)) * (factor - 2**32)) & _WORD  # this cannot overflow
    return bits


def _dithers(step: Tensor) -> tuple[Tensor, Tensor]:
    first = ((_spread(BLOCK, _scrambled(step) + 2**31) >> 16) + 0.5) / 2**16 - 0.5
    return first, _spread(BLOCK, _scrambled(~(step // 32)) + step * 0x9E3779B9)


def encode(
    moments: list[Tensor], into: list[Tensor], order: list[int], step: Tensor | None = None
) -> None:
    """Codes both moments. They are rounded as in that step, or without one to the nearest code."""
    size = moments[0].numel()
    first, second = (_blocks(moment.float().permute(order)) for moment in moments)
    kept = (second > 0) & (second < _OVERFLOW)
    first, bits = first.where(kept, 0), second.where(kept, 0).view(torch.int32)

    top, bottom = bits.amax(1, True), bits.where(kept, 2**31 - 1).amin(1, True)
    if step is not None:
        bottom = bottom.maximum((top - (60 << 23)).clamp(max=(127 - 70) << 23))
    finer = torch.arange(_FINEST, _COARSEST, dtype=torch.int32, device=bits.device)
    shift = _FINEST + (-(-top >> finer) - (bottom >> finer) > 254).sum(1, True).int()
    base = (-(-top >> shift) - 255).clamp(min=0) << shift
    ratio = (first.abs().view(torch.int32) - _anchor(bits)).amax(1, True)
    scale = (-((0x037E0000 - ratio) >> 23)).clamp(1, 64) << 23

    first_dither, second_dither = (0, 2**31) if step is None else _dithers(step.long())
    bits = bits + (second_dither >> (32 - shift.long())).int()
    first = first / (_anchor(bits) + scale).view(torch.float32) + first_dither
    results = (
        (scale, first.nan_to_num().round().clamp(-128, 127), torch.int8),
        (base | shift, ((bits - base) >> shift).clamp(0, 255), torch.uint8),
    )
    for moment, (words, values, dtype) in zip(into, results, strict=True):
        windows, codes = _parts(moment, size, dtype)
        windows.copy_(words.view(-1).view(torch.uint8))
        codes.copy_(values.view(-1)[:size])


def round_by_chance(value: Tensor, param: Tensor, step: Tensor) -> None:
    """Sets a 16-bit parameter to one of the two numbers nearest to `value`."""
    order = memory_order(param)
    value, is_half = value.permute(order), param.dtype == torch.float16
    lost = 13 if is_half else 16
    chance = _spread(value.numel(), step.long() * 0x6A09E667).view(value.shape) >> (32 - lost)
    lift = (value.abs() < 2**-14) * (2**-14 if is_half else 0.0)
    bits = (value.abs() + lift).view(torch.int32).clamp(max=0x7FC00000)
    cut = ((bits + chance.int()) >> lost << lost).view(torch.float32) - lift
    param.permute(order).copy_(cut.copysign(value))

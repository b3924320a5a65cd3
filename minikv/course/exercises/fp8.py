"""Lesson 12: FP8."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...kernels import views
from ...kernels.caches import E4M3
from ...kernels.fp8.kernel import load_fp8_tile, quantise_step
from ...kernels.fp8.reference import quantise_twin
from ..checking.exercise import (
    Case,
    Difference,
    Exercise,
    Fault,
    Mistake,
    Values,
    WrongShape,
    named,
)
from ..checking.inputs import NO_PAGE, RandomInputs, output, scrambled
from ..checking.judge import compare
from .causes import fp8 as rules
from .causes import with_causes
from .shared.harnesses import call_load_fp8_tile, call_quantise_step
from .shared.oracles import e4m3_values, nearest_e4m3
from .shared.solutions.keeping_less import e4m3_value

TILE = 8
LOG_SCALES = "log2(scales)"


def byte_cases(draws: RandomInputs) -> Iterator[Case]:
    chosen = [0x38, 0x43, 0x2D, 0xC3, 0x78, 0x7E, 0x08, 0x05, 0x85, 0x00, 0x80, 0x7F, 0xFF, 0x77]
    for byte in [*chosen, *draws.pages(4, 256)]:
        yield Case(f"the byte {byte:#010b}", {"byte": byte})


class NoTorch(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise Fault("It uses torch.", "torch is left to decode the byte. Read its bits yourself.")


def run_byte(answer: Any, byte: int) -> Values:
    with NoTorch():
        value = answer(byte)
    return {"the value": "NaN" if isinstance(value, float) and math.isnan(value) else value}


def byte_oracle(byte: int) -> Values:
    value = e4m3_values(torch.tensor([byte], dtype=torch.uint8)).item()
    return {"the value": "NaN" if math.isnan(value) else value}


def twin_cases(draws: RandomInputs) -> Iterator[Case]:
    yield Case("one vector", {"x": torch.tensor([[5.0, 0.03, 1.7, 0.004]])})
    yield Case("the largest magnitude is negative", {"x": torch.tensor([[1.0, -4.0, 0.3]])})
    sizes = torch.tensor([[1e-2], [1.0], [3e3]])
    yield Case("vectors of very different sizes", {"x": sizes * draws.normal(3, 6)})
    yield Case("zeros, and nearly zeros", {"x": torch.tensor([[0.0, 0.0], [3e-5, -1e-6]])})
    yield Case("tokens and heads", {"x": draws.normal(3, 2, 6)})
    yield Case("bfloat16", {"x": torch.tensor([[0.37, -2.9, 1.1], [5.3, 0.11, 2.3]]).bfloat16()})


def run_twin(answer: Any, x: Tensor) -> Values:
    results = named(answer(x), "codes", "scales")
    for name, dtype in {"codes": E4M3, "scales": torch.float32}.items():
        if (got := getattr(results[name], "dtype", None)) != dtype:
            raise WrongShape(f"{name} should be a tensor of {dtype}, but yours is {got}.")
    return _shown(results["codes"].float(), results["scales"])


def _shown(codes: Tensor, scales: Tensor) -> Values:
    """A scale can be tiny, so it is compared by its logarithm."""
    return {LOG_SCALES: scales.log2(), "codes": codes}


def explain_scales(
    oracle: Callable[..., Values], args: Values, results: Values
) -> Difference | None:
    expected, got = oracle(**args)[LOG_SCALES], results[LOG_SCALES]
    if not compare("scales", expected, got):
        return None
    if got.shape != expected.shape:
        return compare("scales", expected, got)
    at = tuple((~got.double().isclose(expected, 1e-4, 1e-4)).nonzero()[0].tolist())
    return Difference(
        f"scales{list(at)} should be {2 ** expected[at]:.5g}, but yours is {2 ** got[at]:.5g}."
    )


def _scaled(x: Tensor) -> tuple[Tensor, Tensor]:
    peaks = [max(1e-4, *map(abs, vector)) for vector in x.flatten(0, -2).tolist()]
    scales = torch.tensor(peaks, dtype=torch.float64).view(x.shape[:-1]) / 448
    return x.double() / scales[..., None], scales


def twin_oracle(x: Tensor) -> Values:
    codes, scales = _scaled(x)
    return _shown(nearest_e4m3(codes), scales)


def step_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, width, padding in [
        ("no padding", 16, 0.0),
        ("the padding holds zeros", 10, 0.0),
        ("the padding holds large numbers", 10, 1000.0),
        ("the padding holds NaN", 10, math.nan),
        ("a vector of zeros, in float16", 12, 0.0),
    ]:
        tile = draws.normal(TILE, 16) * torch.logspace(-2, 2, TILE)[:, None]
        tile[:, width:] = padding
        if "float16" in name:
            tile = tile.half().index_fill(0, torch.tensor(3), 0)
        yield Case(f"{name} (width {width} of 16)", {"tile": tile, "width": width})


def run_step(answer: Any, tile: Tensor, width: int) -> Values:
    codes, scales = output(TILE, 16), output(TILE)
    call_quantise_step[(1,)](answer, tile, width, codes, scales, TILE, 16)
    return _shown(codes, scales)


def step_oracle(tile: Tensor, width: int) -> Values:
    codes, scales = _scaled(tile[:, :width])
    return _shown(torch.nn.functional.pad(codes, (0, 16 - width)), scales)


def load_cases(draws: RandomInputs) -> Iterator[Case]:
    for name, seq_len, head, width in [
        ("head 0", 8, 0, 16),
        ("head 2", 8, 2, 16),
        ("three rows are not live", 5, 1, 16),
        ("width 12, padded to 16", 8, 1, 12),
        ("the rows that are not live lie nowhere", 4, 0, 16),
        ("odd strides", 6, 2, 20),
        ("to float16", 7, 1, 16),
    ]:
        (table,), num_pages = draws.table([TILE], 4)
        if "nowhere" in name:
            table[1] = NO_PAGE
        cache = draws.cache([table], [seq_len], (num_pages, 4, 3, width + 1))
        codes = (100 * cache[..., 1:]).clamp(-448, 448).to(E4M3).view(torch.uint8)
        scales = 2 ** cache[..., 0]
        if "float16" in name:
            scales = 2 ** cache[..., 0].round()  # so that a product is exact
        if "strides" in name:
            codes, scales = scrambled(codes), scrambled(scales)
        positions = torch.arange(TILE)
        place = {"pages": torch.tensor(table)[positions // 4], "rows": positions % 4, "head": head}
        tile = {"live": positions < seq_len, "half": "float16" in name}
        yield Case(name, {"codes": codes, "scales": scales, **place, **tile})


def run_load(
    answer: Any, codes: Tensor, scales: Tensor, pages: Tensor, rows: Tensor, head: int,
    live: Tensor, half: bool,
) -> Values:  # fmt: skip
    out, cache = (
        output(TILE, views.padded(codes.shape[3])),
        views.scaled(codes.view(E4M3), scales, half),
    )
    call_load_fp8_tile[(1,)](answer, cache, pages, rows, torch.tensor([head]), live, out, TILE)
    return {"tile": out}


def load_oracle(
    codes: Tensor, scales: Tensor, pages: Tensor, rows: Tensor, head: int, live: Tensor, half: bool
) -> Values:
    tile, place = torch.zeros(TILE, views.padded(codes.shape[3])), (pages[live], rows[live], head)
    tile[live, : codes.shape[3]] = e4m3_values(codes[place]) * scales[place][:, None]
    return {"tile": tile}


SIGNED = "the scale comes from the largest value. It must come from the largest magnitude."
NO_FLOOR = "a vector of zeros gets the scale 0, and 0 / 0 is NaN. Apply the floor of 1e-4."
LATE_FLOOR = "the floor of 1e-4 comes too late. Apply it before you divide by 448."
SCALE_LOAD = "cache.scale_head_stride, mask=live, other=0.0"

EXERCISES = [
    Exercise(
        solution=e4m3_value,
        lesson=12,
        cases=byte_cases,
        run=run_byte,
        oracle=byte_oracle,
        mistakes=(
            Mistake("the sign is ignored when the exponent is 0.", {"sign * mantissa": "mantissa"}),
            Mistake("the leading 1 is missing from an ordinary number.", {"(1 + m": "(0 + m"}),
            Mistake("the exponent is used without its bias. Subtract 7.", {" - 7)": ")"}),
            Mistake("the sign bit is ignored.", {"-1 if byte >> 7 else 1": "1"}),
            Mistake("the sign bit is read as part of the exponent. Keep four bits.", {" & 15": ""}),
            Mistake(
                "exponent 0 is treated like any other. There the leading 1 is dropped, which is "
                "what makes room for zero.",
                {"if exponent == 0": "if False"},
            ),
            Mistake("with exponent 0 the factor is 2**-6, as it is for exponent 1.", {"-6": "-7"}),
            Mistake(
                "all of exponent 15 is taken for NaN. In e4m3 that needs mantissa 7 too.",
                {" and mantissa == 7": ""},
            ),
            Mistake("the bias is 7, not 8.", {" - 7)": " - 8)"}),
            Mistake("the mantissa counts eighths. Divide it by 8.", {"mantissa / 8": "mantissa"}),
            Mistake("`//` rounds the mantissa's eighths away. Divide with /.", {" / 8": " // 8"}),
        ),
    ),
    Exercise(
        solution=quantise_twin,
        lesson=12,
        cases=twin_cases,
        run=run_twin,
        oracle=twin_oracle,
        explain=partial(explain_scales, twin_oracle),
        mistakes=(
            Mistake(
                "the codes are rounded to whole numbers. The conversion does the rounding.",
                {"None]).to(": "None]).round().to("},
            ),
            Mistake(
                "the scales are computed in 16 bits, and only then converted.",
                {"x.float()": "x", "fn), scales": "fn), scales.float()"},
            ),
            Mistake(SIGNED, {".abs()": ""}),
            Mistake(NO_FLOOR, {".clamp(min=1e-4)": ""}),
            Mistake(
                LATE_FLOOR,
                {"x.abs()": "(x.abs()", ".clamp(min=1e-4) / 448": " / 448).clamp(min=1e-4)"},
            ),
            Mistake(
                "one scale serves the whole tensor. Reduce over the last axis alone.",
                {"amax(dim=-1)": "max().expand(x.shape[:-1])"},
            ),
            Mistake(
                "the scales keep an axis of length 1.", {"fn), scales": "fn), scales[..., None]"}
            ),
            Mistake("it computes in x's own type. Convert x to float32 first.", {"x.float()": "x"}),
        ),
    ),
    Exercise(
        solution=quantise_step,
        lesson=12,
        cases=step_cases,
        run=run_step,
        oracle=step_oracle,
        explain=partial(explain_scales, step_oracle),
        axes={"codes": ("vector", "column"), LOG_SCALES: ("vector",)},
        mistakes=(
            Mistake(
                "`real` is not used, so the padding enters the scales and the codes.",
                {"tl.where(real[None, :], ": "(", "32), 0.0)": "32))"},
            ),
            Mistake(
                "the padding is left out of the scales, but its codes are not 0.",
                {"tile = tl.where": "clean = tl.where", "abs(tile)": "abs(clean)"},
            ),
            Mistake(
                "the padding is set to -inf, whose magnitude is the largest of all. Use 0.",
                {"32), 0.0)": '32), float("-inf"))'},
            ),
            Mistake(SIGNED, {"tl.abs(tile)": "tile"}),
            Mistake(
                "the padding enters the scale. Replace it with 0 before you take the maximum.",
                {
                    "tl.where(real[None, :], tile.to(tl.float32), 0.0)": "tile.to(tl.float32)",
                    "tile / scales[:, None]": "tl.where(real, tile / scales[:, None], 0.0)",
                },
            ),
            Mistake(
                "the padding is multiplied by 0, which leaves NaN as it is. Use tl.where.",
                {"tl.where(real[None, :], ": "(real[None, :] * ", "32), 0.0)": "32))"},
            ),
            Mistake(NO_FLOOR, {", 1e-4)": ", 0.0)"}),
            Mistake(LATE_FLOOR, {", 1e-4) / 448.0": " / 448.0, 1e-4)"}),
        ),
    ),
    Exercise(
        solution=load_fp8_tile,
        lesson=12,
        cases=load_cases,
        run=run_load,
        oracle=load_oracle,
        axes={"tile": ("token", "column")},
        fp8=True,
        mistakes=(
            Mistake(
                "the codes are divided by their scales. Multiply.",
                {") * scales.to": ") / scales.to"},
            ),
            Mistake(
                "the padding columns are read too. Mask them with cache.width.",
                {" & (columns < cache.width)[None, :]": ""},
            ),
            Mistake(
                "the codes are never multiplied by their scales.",
                {" * scales.to(cache.dtype)[:, None]": ""},
            ),
            Mistake("every head gets head 0's scale.", {" + head * cache.scale_head_stride": ""}),
            Mistake(
                "the scales' load lacks its mask or its other=0.0, and 0 times NaN is NaN.",
                {SCALE_LOAD: "cache.scale_head_stride"},
            ),
            Mistake(
                "the scales stay in float32, so the product is float32. Convert them too.",
                {"scales.to(cache.dtype)": "scales"},
            ),
        ),
    ),
]
EXERCISES = with_causes(EXERCISES, rules)

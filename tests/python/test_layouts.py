"""MX, NVFP4 and tiled fp8 against torchao, and the other layouts against plain PyTorch."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
from torchao.quantization import Float8Tensor, PerBlock, PerRow, PerTensor

import qccl

FP4, E4M3, E8M0 = torch.float4_e2m1fn_x2, torch.float8_e4m3fn, torch.float8_e8m0fnu


def to_nvfp4(x, **options):
    return NVFP4Tensor.to_nvfp4(x, 16, per_tensor_amax_to_scale(x.abs().max()), **options)


# The arguments of qccl.quantize, the block, and torchao's default recipe.
RECIPES = {
    "mxfp8": ({}, (1, 32), lambda x: MXTensor.to_mx(x, E4M3)),
    "mxfp4": ({}, (1, 32), lambda x: MXTensor.to_mx(x, FP4)),
    "nvfp4": ({}, (1, 16), to_nvfp4),
    "fp8": (
        {"block": (128, 128)},
        (128, 128),
        lambda x: Float8Tensor.from_hp(x, granularity=PerBlock((128, 128))),
    ),
}


def values(*shape, spread=0, dtype=torch.float32):
    """Rows whose sizes differ by up to 2 ** spread either way, with ties among them."""
    generator = torch.Generator().manual_seed(sum(shape) + spread)
    x = torch.randn(shape, generator=generator)
    x[..., ::3] = (x[..., ::3] * 8).round() / 8
    powers = torch.randint(-spread, spread + 1, (*shape[:-1], 1), generator=generator)
    return (x.double() * 2.0 ** powers.double()).to(dtype)


def bits(tensor):
    return tensor.contiguous().reshape(-1).view(torch.uint8).tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(256, 384), (131, 202), (1, 2)])
@pytest.mark.parametrize("scheme", RECIPES)
def test_quantize_and_dequantize_have_the_bits_of_torchao(scheme, shape, dtype):
    options, block, recipe = RECIPES[scheme]
    for spread in (0, 9, 125 if scheme.startswith("mx") else 30):
        x = values(*shape, spread=spread, dtype=dtype)
        # torchao takes only whole blocks, and zeros change no scale.
        theirs = recipe(F.pad(x, (0, -shape[1] % block[1], 0, -shape[0] % block[0])))
        ours = qccl.quantize(x, scheme, **options)
        assert ours.shape == shape
        assert (ours.scale.dtype, ours.scale.shape) == (theirs.scale.dtype, theirs.scale.shape)
        assert bits(ours.scale) == bits(theirs.scale)
        assert bits(ours.data) == bits(theirs.qdata[: shape[0], : ours.data.shape[1]])
        if scheme == "nvfp4":
            assert ours.tensor_scale == theirs.per_tensor_scale
        expected = theirs.dequantize(dtype)[: shape[0], : shape[1]]
        assert bits(qccl.dequantize(ours, dtype)) == bits(expected)


def every_code_and_scale():
    """Tensors of torchao's whose row i has every byte of codes, with the scale whose bits are i."""
    every = torch.arange(256, dtype=torch.uint8)
    for dtype in (E4M3, torch.float8_e5m2, FP4):
        yield MXTensor.to_mx(torch.ones(256, 512 if dtype == FP4 else 256), dtype), every
    yield NVFP4Tensor.to_nvfp4(torch.ones(256, 512)), every
    yield NVFP4Tensor.to_nvfp4(torch.ones(256, 512), 16, torch.tensor(-0.0371)), every
    scales = values(256, 1, spread=120).reshape(-1)
    scales[:2] = torch.tensor([0, 1e-44])
    yield Float8Tensor.from_hp(torch.ones(256, 256), granularity=PerBlock((1, 128))), scales


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_code_and_scale_dequantizes_as_in_torchao(dtype):
    for tensor, scales in every_code_and_scale():
        tensor.qdata.view(torch.uint8).copy_(torch.arange(256))
        tensor.scale.view(scales.dtype).copy_(scales[:, None])
        expected, actual = tensor.dequantize(dtype), qccl.dequantize(tensor, dtype)
        finite = expected.isfinite()
        assert finite.float().mean() > 0.8
        assert bits(actual[finite]) == bits(expected[finite])
        assert torch.equal(actual.isnan(), expected.isnan())


def test_other_layouts_of_torchao_are_read():
    x, experts = values(200, 160, spread=4), values(3, 128, 64, spread=4)
    for tensor in (
        MXTensor.to_mx(x, E4M3, is_swizzled_scales=True),
        MXTensor.to_mx(x, FP4, is_swizzled_scales=True),
        MXTensor.to_mx(x, E4M3).t(),
        to_nvfp4(x, is_swizzled_scales=True),
        NVFP4Tensor.to_nvfp4(experts, 16, torch.tensor([0.1, 0.2, 0.3]).reshape(3, 1, 1)),
        Float8Tensor.from_hp(x, granularity=PerRow()),
        Float8Tensor.from_hp(x, granularity=PerRow()).t(),
        Float8Tensor.from_hp(x, granularity=PerTensor()),
        *Float8Tensor.from_hp(x, granularity=PerRow()).split(150),
        MXTensor.to_mx(experts, E4M3).view(-1, 64),
    ):
        assert bits(qccl.dequantize(tensor)) == bits(tensor.dequantize(torch.float32))


def test_a_layout_that_cannot_be_read_is_refused_by_name():
    x = values(32, 64)
    for tensor, why in (
        (MXTensor.to_mx(x, "fp6_e2m3"), "MXTensor whose codes are fp6_e2m3"),
        (to_nvfp4(x).t(), "NVFP4Tensor transposed"),
        (Float8Tensor.from_hp(x, torch.float8_e4m3fnuz), "codes are torch.float8_e4m3fnuz"),
        (x, "the layout of a Tensor"),
    ):
        with pytest.raises(qccl.ArgumentError, match=why):
            qccl.dequantize(tensor)


def test_a_given_tensor_scale_is_used():
    x, scale = values(8, 64, spread=3), torch.tensor(0.37)
    ours, theirs = qccl.quantize(x, "nvfp4", tensor_scale=scale), NVFP4Tensor.to_nvfp4(x, 16, scale)
    assert ours.tensor_scale == scale
    assert (bits(ours.scale), bits(ours.data)) == (bits(theirs.scale), bits(theirs.qdata))
    for scheme, given, why in (
        ("nvfp4", 1e-6, "too large for float8_e4m3fn, with the given"),
        ("nvfp4", -1, "given tensor scale is -1"),
        ("mxfp4", 1, "the scheme has none"),
    ):
        with pytest.raises(qccl.ArgumentError, match=why):
            qccl.quantize(x, scheme, tensor_scale=given)


def test_a_tile_of_zeros_stays_zero():
    x = values(256, 128)
    x[:128] = 0
    tiled = qccl.quantize(x, "fp8", block=(128, 128))
    assert tiled.scale[0] == 0
    assert not qccl.dequantize(tiled)[:128].any()
    assert not qccl.dequantize(qccl.quantize(x[:128], "nvfp4")).any()


def test_packed_integers_with_float_zero_points_and_strided_scales():
    pairs = torch.randint(256, (6, 80), dtype=torch.uint8)[:, 8:72]
    scale, zero_point = values(2, 6).half().t(), (values(6, 2) + 8).half()
    tensor = qccl.Quantized(pairs, scale, zero_point, block=[1, 64], packed=torch.uint4)
    codes = torch.stack([pairs & 15, pairs >> 4], -1).reshape(6, 2, 64).float()
    expected = (codes - zero_point.float()[..., None]) * scale.float()[..., None]
    assert torch.equal(qccl.dequantize(tensor), expected.reshape(6, 128))


@pytest.mark.parametrize("scheme", ["int8", "uint8", "int4", "uint4"])
def test_integer_schemes_are_within_half_a_step(scheme):
    x = values(10, 50).t()[:, :8]
    tensor = qccl.quantize(x, scheme, axis=0)
    assert ((qccl.dequantize(tensor) - x).abs() <= 0.5001 * tensor.scale[:, None]).all()


def test_a_packed_buffer_gives_back_what_it_was_given():
    x = values(5, 48)
    given = [qccl.quantize(x, scheme) for scheme in ("nvfp4", "mxfp8", "int4")]
    buffer = qccl.pack([*given, x.t(), to_nvfp4(x)])
    *quantized, plain, of_torchao = qccl.unpack(torch.cat([buffer[:1], buffer])[1:])
    assert torch.equal(plain, x.t())
    assert torch.equal(qccl.dequantize(of_torchao), qccl.dequantize(given[0]))
    for back, tensor in zip(quantized, given, strict=True):
        for field in dataclasses.fields(tensor):
            a, b = getattr(back, field.name), getattr(tensor, field.name)
            assert (a.dtype, bits(a)) == (b.dtype, bits(b)) if torch.is_tensor(a) else a == b


def test_a_saved_tensor_loads_with_the_defaults(tmp_path):
    tensor = qccl.quantize(values(5, 48), "nvfp4")
    torch.save(tensor, tmp_path / "tensor.pt")
    assert torch.equal(qccl.pack([torch.load(tmp_path / "tensor.pt")]), qccl.pack([tensor]))


def test_bad_arguments_are_refused_with_their_cause():
    x = values(4, 64)
    mx = qccl.quantize(x, "mxfp8")
    for call, why in (
        (lambda: qccl.quantize(x, "mxfp6"), 'no scheme "mxfp6": expected one of mxfp8'),
        (lambda: qccl.quantize(x[:, 1:], "mxfp4"), "last size must be even"),
        (lambda: qccl.quantize(x / 0, "nvfp4"), "holds a NaN|holds an Inf"),
        (lambda: qccl.quantize(x.double(), "mxfp8"), "dtype float64"),
        (lambda: qccl.dequantize(mx, torch.int8), "dtype int8"),
        (lambda: qccl.dequantize(dataclasses.replace(mx, scale=mx.scale.t())), r"shape \[2, 4\]"),
        (lambda: qccl.dequantize(dataclasses.replace(mx, packed=torch.int8)), "bytes of int4"),
        (lambda: qccl.pack([x.cfloat()]), "complex64, which a packed buffer cannot name"),
        (lambda: qccl.unpack(qccl.pack([mx])[:-1]), "truncated"),
    ):
        with pytest.raises(qccl.ArgumentError, match=why):
            call()

"""What can be checked of the recipes without their frameworks. tools/recipes runs them whole."""

import importlib
import re
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace as Namespace
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from ranks import gloo, on_ranks, relative_error, sample
from test_ddp import backward, perceptron
from torch.nn.parallel import DistributedDataParallel

import qccl

ROOT = Path(__file__).parents[2]


def test_the_page_quotes_the_code_that_is_run():
    sections = (ROOT / "docs/recipes.md").read_text().split("\n## ")[1:]
    scripts = {path.name for path in (ROOT / "examples/python/recipes").glob("*.py")} - {"task.py"}
    for section in sections:
        name = re.search(r"examples/python/recipes/(\w+\.py)", section).group(1)
        scripts.remove(name)
        assert f'"{name.removesuffix(".py")}' in (ROOT / "tools/recipes").read_text()
        source = (ROOT / "examples/python/recipes" / name).read_text()
        quotes = "\n".join(re.findall(r"(?s)```python\n(.*?)```", section)).strip().split("\n\n")
        for quote in quotes:
            assert any(textwrap.indent(quote, " " * n) in source for n in (0, 4)), (name, quote)
    assert not scripts


def callback_class(framework):
    bases = Namespace(TrainerCallback=object, Callback=object)
    with patch.dict(sys.modules, {"transformers": bases, "lightning.pytorch": bases}):
        return importlib.import_module(f"qccl.{framework}").CompressionCallback


def start_transformers(model, size, scaler, **settings):
    trainer = Namespace(model_wrapped=None, accelerator=Namespace(scaler=scaler))
    callback = callback_class("transformers")(trainer, "int4", **settings)
    trainer.model_wrapped = model  # Only once training starts.
    callback.on_train_begin(Namespace(world_size=size), None, None, model=None)
    return callback.compression


def start_lightning(model, size, scaler, **settings):
    callback, plugin = callback_class("lightning")("int4", **settings), Namespace(scaler=scaler)
    trainer = Namespace(world_size=size, strategy=Namespace(model=model), precision_plugin=plugin)
    callback.on_train_start(trainer, None)
    return callback.compression


@pytest.mark.parametrize("start", [start_transformers, start_lightning])
@on_ranks(2)
def test_a_callback_compresses_the_wrapper_and_follows_the_scaler(rank, size, start):
    assert start(perceptron(), 1, None) is None
    ours, theirs = (DistributedDataParallel(perceptron(), process_group=gloo()) for _ in range(2))
    compression = start(ours, size, Namespace(get_scale=lambda: 64.0), error_feedback=True)
    x = sample(rank, (8, 64))
    assert 0.02 < relative_error(backward(ours, x, 64.0), backward(theirs, x)) < 0.25
    assert compression.state_dict()["replicas"][""]["loss_scale"] == 64.0


def test_the_callback_of_transformers_needs_its_trainer():
    with pytest.raises(TypeError, match="must be the Trainer, not 'int8'"):
        callback_class("transformers")("int8")


class ZeroOptimizer:
    """Has the parts of DeepSpeed's that qccl reads. Its bucket holds the last layer's gradients,
    over which those of the first layer, from an earlier bucket, still lie."""

    use_multi_rank_bucket_allreduce = True
    average_tensor = gradient_reduction_w_predivide = None

    def __init__(self, model, values):
        first, _, weight, bias = self.parameters = list(model.parameters())
        self.bit16_groups = [self.parameters]
        self.ipg_buckets = {torch.float32: Namespace(params=[(0, 3, 3), (0, 2, 2)])}
        first.grad = values[: first.numel()].view_as(first)
        bias.grad, weight.grad = values[:64], values[64:].view_as(weight)

    def get_gradient_for_reduction(self, parameter):
        return parameter.grad

    def allreduce_bucket(self, slices, process_group):
        flat = torch.cat(slices)
        dist.all_reduce(flat, group=process_group)
        return flat


class DeepSpeedEngine(torch.nn.Module):
    communication_data_type = torch.float32

    def __init__(self, stage, values):
        super().__init__()
        self.module, self.seq_data_parallel_group = perceptron(), gloo()
        self.optimizer = ZeroOptimizer(self.module, values)
        self.zero_optimization_stage = lambda: stage
        self.is_deepcompile_enabled = lambda: False


@on_ranks(2)
def test_the_slices_of_a_zero_bucket_are_told_apart(rank, size):
    terms = [sample(r, (64 + 64 * 256,)) for r in range(size)]
    with patch.dict(sys.modules, deepspeed=Namespace(DeepSpeedEngine=DeepSpeedEngine)):
        with pytest.raises(ValueError, match="not in stage 3"):
            qccl.compress(DeepSpeedEngine(3, terms[rank]))
        del (older := DeepSpeedEngine(2, terms[rank])).optimizer.ipg_buckets
        with pytest.raises(ValueError, match="has no ipg_buckets"):
            qccl.compress(older)
        compression = qccl.compress(engine := DeepSpeedEngine(2, terms[rank]), "int8")
    with compression.measure() as errors:
        total = engine.optimizer.allreduce_bucket(terms[rank].split(9000), gloo())
    assert errors.keys() == {"2.weight", "2.bias"}
    assert torch.equal(total[:64], sum(terms)[:64])
    assert 0.001 < relative_error(total[64:], sum(terms)[64:]) < 0.02

    dist.all_reduce(other := terms[rank].clone(), group=gloo())
    assert torch.equal(other, sum(terms))

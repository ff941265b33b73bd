"""Training's products, layers and loss against plain PyTorch."""

import copy
import math
import random

import pytest
import torch
from torch.nn import functional

from pys2s import _native
from pys2s.nn.seq2seq import pad
from pys2s.training.batches import Example
from pys2s.training.fused import FusedLayers
from pys2s.training.loss import batch_loss
from pys2s.training.matmul import CpuArithmetic, TorchArithmetic, WeightMatmul
from pys2s.training.optimizer import Optimizer
from tests import models


def examples(config, count=9):
    size = min(30, config.decoder.vocab_size)
    return list(map(Example, models.sentences(count), models.sentences(count, size, seed=1)))


def plain_loss(module, batch):
    targets, lengths = pad([example.target for example in batch])
    logits = module(module.encode([example.source for example in batch]), targets)
    real = torch.arange(targets.size(1)) < lengths[:, None]
    return functional.cross_entropy(
        logits[real], targets[real], reduction="sum", label_smoothing=0.1
    )


def with_gradients(loss, module):
    found = torch.autograd.grad(loss / 7, list(module.parameters()), materialize_grads=True)
    return [each.detach().cpu() for each in (loss, *found)]


def fused(module, batch, arithmetic, device="cpu"):
    module = copy.deepcopy(module).to(device)
    layers = FusedLayers(arithmetic, torch.device(device))
    return with_gradients(batch_loss(module, batch, layers, 0.1), module)


@pytest.mark.parametrize("name", [*models.PRESETS, "lm", *range(16)])
def test_fused_and_plain_training_give_the_same_gradients(target, name):
    module = models.lively(models.random_config(name)) if type(name) is int else models.preset(name)
    batch = examples(module.config)
    arithmetic = CpuArithmetic(False, 1) if target.device == "cpu" else TorchArithmetic(False)
    torch.testing.assert_close(
        fused(module, batch, arithmetic, target.tensors),
        with_gradients(plain_loss(module, batch), module),
        atol=2e-4,
        rtol=1e-3,
    )


def test_mixed_precision_is_close_and_does_not_depend_on_the_threads(cpu):
    module = models.preset("conditional", 3000, 64, 96)
    batch = examples(module.config, 150)
    one, two = (fused(module, batch, CpuArithmetic(True, threads)) for threads in (1, 2))
    assert all(map(torch.equal, one, two))
    for ours, exact in zip(one, with_gradients(plain_loss(module, batch), module), strict=True):
        assert (ours - exact).norm() <= 3e-3 * exact.norm()


@pytest.mark.parametrize("int16", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_products_of_any_shape_and_scale(cpu, int16, seed):
    rng, arithmetic = random.Random(seed), CpuArithmetic(False, 2)
    arithmetic.precision = "int16" if int16 else "float32"
    rows, inputs, outputs = (rng.choice((1, 3, 33, 130, 257, 600)) for _ in range(3))
    # Equal values make the largest sums that int16 must hold.
    make = torch.ones if seed == 0 else torch.randn
    x, errors = make(rows, inputs) * 10.0 ** rng.randint(-9, 9), make(rows, outputs)
    weight, bias, product = make(outputs, inputs), torch.randn(outputs), WeightMatmul(arithmetic)
    product.use(weight, bias)
    found = (product.forward(x), product.backward(errors), *product.gradients(x, errors))
    expected = (x @ weight.T + bias, errors @ weight, errors.T @ x, errors.sum(0))
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).norm() <= (2e-3 if int16 else 1e-5) * exact.norm()
    x[0, 0] = torch.nan
    assert product.forward(x)[0].isnan().all()


def test_products_and_the_loss_refuse_what_does_not_fit():
    factor, square = _native.TrainingMatmul("baseline", True), torch.ones(3, 3)
    for call in (
        lambda: factor.multiply(square, square, False, None),
        lambda: factor.pack(square, False, torch.ones(2), None),
        lambda: factor.multiply_columns(square, square.double(), None, False, None),
        lambda: _native.cross_entropy("baseline", square, torch.tensor([0, 1, 3]).int(), 0, None),
    ):
        with pytest.raises(ValueError):
            call()


def test_dropout_keeps_its_share_and_the_mean():
    layers = FusedLayers(CpuArithmetic(False, 1), torch.device("cpu"))
    dropped = layers.dropout(torch.nn.Dropout(0.3), torch.ones(301, 333))
    assert float((dropped == 0).float().mean()) == pytest.approx(0.3, abs=0.01)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)
    assert layers.dropout(torch.nn.Dropout(0.3).eval(), dropped) is dropped


@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
@pytest.mark.parametrize("smallest", [0.5, 0.012])
def test_muon_moves_a_matrix_along_its_orthogonalised_gradient(shape, smallest):
    layer = torch.nn.Linear(*shape)
    optimizer = Optimizer(layer, CpuArithmetic(True, 1), 0.1)
    left, _, right = torch.linalg.svd(torch.randn_like(layer.weight), full_matrices=False)
    layer.weight.grad.copy_(left * torch.logspace(0, math.log10(smallest), 12) @ right)
    decayed = layer.weight.detach() * (1 - 0.5 * 0.1)
    optimizer.step(0.5)
    update = (decayed - layer.weight.detach()) / (0.5 * 0.2 * 40**0.5)
    values = (left.T @ update @ right.T).diagonal()
    assert values.min() > 0.6 and values.max() < 1.4
    torch.testing.assert_close(update, left * values @ right, atol=5e-3, rtol=0)


def test_muon_has_the_momentum_and_decay_of_torchs():
    ours = torch.nn.Linear(12, 40)
    theirs, optimizer = copy.deepcopy(ours), Optimizer(ours, CpuArithmetic(True, 1), 0.1)
    # With these coefficients torch only normalises the update, so ours is made to do the same.
    muon = torch.optim.Muon(
        [theirs.weight], 0.1, 0.1, ns_coefficients=(1, 0, 0), adjust_lr_fn="match_rms_adamw"
    )
    optimizer._orthogonalize = lambda matrix: matrix / matrix.norm()
    for _ in range(3):
        theirs.weight.grad = torch.randn_like(theirs.weight)
        ours.weight.grad.copy_(theirs.weight.grad)
        muon.step()
        optimizer.step(0.1)
    torch.testing.assert_close(ours.weight, theirs.weight, atol=5e-4, rtol=0)

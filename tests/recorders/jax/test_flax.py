import numpy as np
import pytest

pytest.importorskip("flax")
import jax
import optax
from flax import linen, nnx

import graphwidget as gw
from tests.invariants import check_invariants

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(4, 2)


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(1, name="head")(linen.Dense(3, name="hidden")(x))


class Block(nnx.Module):
    def __init__(self, rngs):
        self.dense, self.norm = nnx.Linear(2, 2, rngs=rngs), nnx.BatchNorm(2, rngs=rngs)

    def __call__(self, x):
        return self.norm(self.dense(x))


class Stack(nnx.Module):
    def __init__(self):
        self.blocks = getattr(nnx, "List", list)([Block(nnx.Rngs(seed)) for seed in range(2)])

    def __call__(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def test_linen_modules_are_scopes_and_locations_are_the_users():
    variables = Linen().init(jax.random.key(0), X)
    for source in (Linen(), Linen().apply):
        run = gw.capture(source, variables, X)
        node = run.graph.node("Linen/hidden/dot_general")
        assert "test_flax.py" in node.location
        assert node.inputs == ("x:0", "Linen/hidden/kernel:0")
        assert run.graph.node("variables/params/hidden/kernel").kind == "parameter"
        np.testing.assert_allclose(
            run.value(node.name), X @ variables["params"]["hidden"]["kernel"], rtol=1e-6
        )


def test_nnx_modules_are_scopes_that_hold_their_weights():
    model, call = Stack(), Block.__call__
    run = gw.capture(model, X)
    check_invariants(run.graph)
    assert run.graph.node("blocks.1/dense/dot_general").inputs[1] == "blocks.1/dense/kernel:0"
    assert Block.__call__ is call
    assert vars(model).keys() == vars(Stack()).keys()


def test_a_recorded_nnx_training_step_updates_what_a_plain_one_does():
    pytest.importorskip("flax", minversion="0.11")

    @nnx.jit
    def step(model, optimizer, x):
        optimizer.update(model, nnx.grad(lambda m: (m(x) ** 3).mean())(model))

    plain, recorded = Stack(), Stack()
    optimizers = [nnx.Optimizer(m, optax.sgd(0.1), wrt=nnx.Param) for m in (plain, recorded)]
    with gw.record(step) as run:
        for _ in run.steps(range(2)):
            step(plain, optimizers[0], X)
            run.call(recorded, optimizers[1], X)
    assert "gradients/blocks.0/dense" in run.graph
    assert optimizers[1].step[...] == 2
    for ours, theirs in zip(
        *(jax.tree.leaves(nnx.state(m)) for m in (recorded, plain)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)

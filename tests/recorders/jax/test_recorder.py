from functools import partial

import numpy as np
import pytest

jax = pytest.importorskip("jax")
import jax.numpy as jnp
from jax import lax

import graphwidget as gw
from tests.invariants import check_invariants

X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(3, 2)
PARAMS = {"layers": [{"w": np.eye(2, dtype=np.float32) * scale} for scale in (2, 3)]}


def mlp(params, x):
    for number, layer in enumerate(params["layers"]):
        with jax.named_scope(f"layer_{number}"):
            x = jax.nn.relu(x @ layer["w"])
    return x


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.1, 0.1),))


def through_a_ref(x):
    pytest.importorskip("jax", minversion="0.8")
    total = jax.new_ref(x)
    total[...] += 1
    return total[...]


def sharded(x):
    pytest.importorskip("jax", minversion="0.7")
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), "i")
    spec = jax.sharding.PartitionSpec("i")
    return jax.shard_map(lambda v: v * 2, mesh=mesh, in_specs=spec, out_specs=spec)(x)


FUNCTIONS = {
    "scan": lambda x: lax.scan(lambda c, r: (c * 2 + r, {"y": c}), x[0], x, reverse=True),
    "empty scan": lambda x: lax.scan(lambda c, r: (c + r, c), x[0], x[:0]),
    "nested loops": lambda x: lax.map(lambda r: lax.fori_loop(0, 3, lambda i, v: v + i, r), x),
    "batched while": jax.vmap(lambda r: lax.while_loop(lambda v: v.sum() < 3, lambda v: v + 1, r)),
    "switch": lambda x: lax.switch(jnp.int32(7), [jnp.sin, jnp.cos, jnp.exp], x),
    "custom gradient": jax.grad(lambda x: jax.checkpoint(lambda v: clipped(v) ** 2)(x).sum()),
    "random": lambda x: lax.map(jax.random.normal, jax.random.split(jax.random.key(0), 3)),
    "solve": lambda x: jnp.linalg.solve(x.T @ x, x[0]),
    "narrow floats": lambda x: (x.astype(jnp.bfloat16) * 3).astype(jnp.float8_e4m3fn),
    "constants": lambda x: (1.5, jnp.ones(2), x, "text", None),
    "reference": through_a_ref,
    "shard_map": sharded,
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_the_result_is_what_jax_computes(function):
    run, expected = gw.capture(function, X), function(jnp.asarray(X))
    check_invariants(run.graph)
    assert jax.tree.structure(run.result) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(run.result), jax.tree.leaves(expected), strict=True):
        assert type(ours) is type(theirs)
        if isinstance(theirs, jax.Array):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            np.testing.assert_allclose(np.float32(ours), np.float32(theirs), rtol=1e-5)


def test_scopes_pytree_names_and_values_come_through_jit():
    run = gw.capture(jax.jit(mlp), PARAMS, x=X)
    assert run.graph.inputs == ("params/layers.0/w:0", "params/layers.1/w:0", "x:0")
    np.testing.assert_array_equal(run.value("layer_1/dot_general"), np.maximum(X * 2, 0) * 3)
    history = run.get_tensor_history("layer_1/dot_general")
    assert history["node"].tolist() == [
        "layer_1/dot_general",
        "layer_0/relu/max",
        "params/layers.1/w",
    ]
    assert history["max"].tolist() == [6, 2, 3]
    assert run.device_shapes("tpu-v4").loc["x:0", "device_bytes"] == 1024


def test_backward_ops_are_under_gradients():
    stats = gw.capture(jax.grad(lambda p, x: mlp(p, x).sum()), PARAMS, X).stats()
    assert stats.loc["gradients/layer_0/dot_general:0", "phase"] == "backward"
    assert (stats["phase"] == "backward").equals(stats["scope"].str.startswith("gradients"))


def test_arguments_that_are_not_arrays_reach_the_function_untouched():
    @partial(jax.jit, static_argnames="mode")
    def scaled(x, mode):
        return x * len(mode)

    def model(x, repeats, options):
        return jnp.tile(scaled(x, mode=options["mode"]), repeats) if options["on"] else x

    assert gw.capture(model, X, 2, {"mode": "abc", "on": True}).result.shape == (3, 4)


def test_a_loop_shows_its_last_iteration_and_an_untaken_branch_did_not_run():
    def model(x):
        total = lax.scan(lambda c, row: (c + row, None), x[0], x)[0]
        return lax.cond(total.sum() > 0, jnp.sin, jnp.cos, total)

    run = gw.capture(model, X)
    np.testing.assert_array_equal(run.value("scan/body/slice"), X[-1])
    status = run.stats()["status"]
    assert (status["cond/branch_0/cos:0"], status["cond/branch_1/sin:0"]) == ("kept", "not_run")
    assert any("one iteration" in note for note in run.notes)


def test_many_steps_share_a_graph_until_the_function_changes():
    with gw.record(lambda x, scale: jnp.tanh(x * scale) + 1, keep="tanh") as run:
        for scale in run.steps([1.0, 1.0, 2.0]):
            run.call(X, scale)
    assert run.graph_at(0) is run.graph_at(1) is not run.graph_at(2)
    assert run.history("mul")["max"].tolist() == [1, 1, 2]
    np.testing.assert_allclose(run.value("tanh", step=2), np.tanh(2 * X), rtol=1e-6)
    with pytest.raises(gw.ValueNotKeptError):
        run.value("mul")


def test_a_kept_value_outlives_a_write_to_the_argument():
    x = X.copy()
    run = gw.capture(jnp.negative, x)
    x[:] = 0
    np.testing.assert_array_equal(run.value(run.graph.inputs[0]), X)


def test_an_op_that_raises_is_named_and_earlier_values_stay():
    def refuse(x):
        raise RuntimeError("no")

    def model(x):
        return jax.pure_callback(refuse, jax.ShapeDtypeStruct(x.shape, x.dtype), x + 1) * 2

    with pytest.warns(UserWarning, match="at pure_callback"):
        run = gw.capture(model, X)
    np.testing.assert_array_equal(run.value("add"), X + 1)
    assert run.stats().loc["mul:0", "status"] == "not_run"


def test_what_cannot_be_traced_is_explained():
    with pytest.raises(gw.InvalidArgumentError, match="lax.cond"):
        gw.capture(lambda x: x if jnp.sum(x) > 0 else -x, jnp.ones(2))
    with pytest.raises(gw.InvalidArgumentError, match="make_jaxpr"):
        gw.capture(jnp.sin, jax.ShapeDtypeStruct((2,), jnp.float32))

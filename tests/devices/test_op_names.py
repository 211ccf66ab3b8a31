import pytest

from graphwidget.devices.op_names import argument_path, read_op_name


@pytest.mark.parametrize(
    ("op_name", "path"),
    [
        ("jit(loss)/jvp(layer_0)/attention/exp", "layer_0/attention"),
        ("jit(f)/jit(main)/transpose(jvp(a/b))/jit(relu)/max", "gradients/a/b/relu"),
        ("jit(f)/transpose(jvp())/mul", "gradients"),
        ("jit(f)/vmap(jvp(block(1)))/checkpoint/add", "block(1)"),
        ("jit(f)/mlp/jit(_var)", "mlp/_var"),
        ("jit(f)/a/transpose[permutation=(1, 0) name=x/y]", "a"),
        ("jit(f)/a/mul;jit(f)/b/add", "a"),
        ("jit(f)/a/(squeeze:b/reduce_sum)", "a"),
        ("jit(f)/transpose/transpose", "transpose"),
        ("gradients/dense/MatMul_grad/MatMul", "gradients/dense/MatMul_grad"),
        ("aten__add", ""),
    ],
)
def test_wrappers_are_tidied_away(op_name, path):
    assert read_op_name(op_name).path() == path


def test_a_pytree_key_path_becomes_a_name():
    assert argument_path("state['layers'][1].mlp['w.in']") == "state/layers.1/mlp/w.in"

import pytest

import graphwidget as gw

SCHEDULED = """HloModule m, is_scheduled=true

ENTRY main {
  x = f32[4]{0} parameter(0)
  early = f32[4]{0} iota(), iota_dimension=0, metadata={op_name="jit(f)/head/iota"}
  a = f32[4]{0} sine(x), metadata={op_name="jit(f)/embed/sin"}
  b = f32[4]{0} cosine(a), metadata={op_name="jit(f)/embed/cos"}
  c = f32[4]{0} multiply(b, early), metadata={op_name="jit(f)/head/mul"}
  d = f32[4]{0} tanh(c), metadata={op_name="jit(f)/head/tanh"}
  late = f32[4]{0} negate(a), metadata={op_name="jit(f)/embed/neg"}
  ROOT out = (f32[4]{0}, f32[4]{0}) tuple(d, late)
}
"""


def scopes(graph):
    return list(graph.list_nodes().query("type == 'name_scope'").index)


def test_ops_that_a_scheduler_moved_do_not_move_their_scope():
    assert scopes(gw.load(SCHEDULED)) == ["embed", "head"]


@pytest.mark.parametrize("compiled", ["cpu", "v5e"])
def test_a_compiled_model_lists_its_scopes_as_it_did_before(shared_data, compiled):
    before, after = (
        gw.load(shared_data / "xla_hlo" / f"gpt_train.{stage}.hlo")
        for stage in ("before", f"{compiled}.after")
    )
    assert scopes(after) == scopes(before)

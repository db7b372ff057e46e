"""What the tap reads from an op's schema and arguments, with stand-ins for torch's objects."""

import json
from types import SimpleNamespace

import pytest

from flightrec.hooks import layout
from flightrec.hooks._ops import Op


def make_op(name, argument_names):
    arguments = [SimpleNamespace(name=argument, default_value=True) for argument in argument_names]
    return Op(SimpleNamespace(name=f"c10d::{name}", arguments=arguments, returns=["Work"]))


def tensor(*shape):
    return SimpleNamespace(dtype="torch.float32", device="cpu", shape=shape)


@pytest.mark.parametrize(
    ("schema_name", "name", "kind"),
    [
        ("allreduce_coalesced_", "all_reduce", layout.COLLECTIVE),
        ("_allgather_base_", "all_gather", layout.COLLECTIVE),
        ("recv_any_source_", "recv", layout.RECV),
        ("send", "send", layout.SEND),
        ("a_future_op_", "a_future_op", layout.COLLECTIVE),
    ],
)
def test_an_op_is_named_for_its_collective(schema_name, name, kind):
    op = make_op(schema_name, ["tensors", "process_group"])

    assert op.name == name
    assert op.kind == kind


def test_an_argument_that_the_dispatcher_leaves_off_has_its_default():
    op = make_op("allreduce_", ["tensors", "process_group", "async_op"])

    assert op.is_asynchronous(([], None))
    assert not op.is_asynchronous(([], None, False))


def test_outputs_come_before_inputs_and_lists_of_lists_are_flattened():
    op = make_op("allgather_", ["output_tensors", "input_tensors", "process_group"])
    outputs = [[tensor(2), tensor(2)]]

    device, operands = op.device_and_operands((outputs, [tensor(3)], None))

    assert device == "cpu"
    assert json.loads(operands) == ["float32", 1, 2, [[3]], [[2], [2]]]


def test_fields_that_do_not_fit_are_left_out():
    op = make_op("allreduce_", ["tensors", "process_group"])
    many_dimensions = [1] * layout.OPERANDS_BYTES

    _, operands = op.device_and_operands(([tensor(*many_dimensions)], None))

    assert json.loads(operands) == ["float32", 1, 0]

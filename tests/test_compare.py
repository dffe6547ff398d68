"""`lineage_tui.compare` passes sound exports of tiny modules, and blames the right module in broken ones.

It needs PyTorch and onnxscript, and Optimum for the decoders:

    LINEAGE_TUI=BINARY PYTHONPATH=python pytest tests/test_compare.py
"""

import copy
import os
from collections import namedtuple
from dataclasses import dataclass

import lineage_tui
import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

MODEL = "m.onnx"
both_exporters = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    binary = os.path.abspath(os.environ["LINEAGE_TUI"])
    monkeypatch.setattr(lineage_tui._program, "_find", lambda: binary)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def export(module, *args, dynamo=False, **options):
    torch.onnx.export(module, args, MODEL, dynamo=dynamo, verbose=False, external_data=False, **options)


def edit(change):
    model = onnx.load(MODEL)
    change(model.graph)
    onnx.save(model, MODEL)


def forget_scopes(graph):
    """As some simplifiers leave a graph: nothing says which module a node or a weight is of."""
    weights = {weight.name: f"weight{index}" for index, weight in enumerate(graph.initializer)}
    for weight in graph.initializer:
        weight.name = weights[weight.name]
    del graph.value_info[:]
    for node in graph.node:
        node.name = ""
        node.input[:] = [weights.get(name, name) for name in node.input]
        del node.metadata_props[:]


def swap_outputs(graph):
    outputs = [copy.deepcopy(output) for output in reversed(graph.output)]
    del graph.output[:]
    graph.output.extend(outputs)


def first(module, *args, **kwargs):
    return lineage_tui.compare(module.eval(), MODEL, args, kwargs).first


def blamed(module, *args, **kwargs):
    difference = first(module, *args, **kwargs)
    return difference and difference.module


class Net(nn.Module):
    """A module of the given parts, whose `forward` is the given function."""

    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        for name, part in parts.items():
            self.add_module(name, part)
        self.eval()

    def forward(self, *args):
        return self.body(self, *args)


def linears(*names):
    return {name: nn.Linear(8, 8) for name in names}


def heads(pack=lambda boxes, scores: (boxes, scores)):
    return Net(lambda self, x: pack(self.boxes(x), self.scores(x)), **linears("boxes", "scores"))


def rows(count=4):
    return torch.randn(count, 8)


@both_exporters
def test_crossed_heads(dynamo):
    module, x = heads(), rows()
    export(module, x, dynamo=dynamo)
    assert first(module, x) is None

    def cross(graph):
        one, other = graph.node
        one.input[1:], other.input[1:] = list(other.input[1:]), list(one.input[1:])

    edit(cross)
    difference = first(module, x)
    assert difference.module == "boxes" and "it is the module's `output.1`" in difference.message


@both_exporters
def test_the_outputs_of_a_tuple_go_by_place_whatever_their_names(dynamo):
    module, x = heads(), rows()
    export(module, x, dynamo=dynamo, output_names=["output_0", "output_1"])
    edit(swap_outputs)
    assert blamed(module, x) == ""


Pair = namedtuple("Pair", "boxes scores")


@dataclass
class Result:
    boxes: torch.Tensor
    scores: torch.Tensor


@pytest.mark.parametrize("pack", [Pair, Result, lambda boxes, scores: {"boxes": boxes, "scores": scores}])
def test_named_outputs_go_by_name(pack):
    module, x = heads(), rows()
    export(module, x, output_names=["boxes", "scores"])
    named = Net(lambda self, x: pack(self.boxes(x), self.scores(x)), boxes=module.boxes, scores=module.scores)
    edit(swap_outputs)
    assert first(named, x) is None
    export(module, x, output_names=["scores", "boxes"])
    assert first(named, x) is not None


def test_a_name_that_the_exporter_chose_is_no_key():
    module, x = Net(lambda self, x: {"mean": self.a(x), "loss": self.a(x).mean()}, **linears("a")), rows()
    export(module, x, dynamo=True)
    assert first(module, x) is None


def test_an_output_that_only_one_side_has():
    module, x = heads(), rows()
    export(module, x, output_names=["boxes", "scores"])
    assert "gives nothing" in first(Net(lambda self, x: self.boxes(x), boxes=module.boxes), x).message
    edit(lambda graph: graph.output.pop())
    assert "no output for the module's `output.1`" in first(module, x).message

    named = Net(lambda self, x: Pair(self.boxes(x), self.scores(x)), boxes=module.boxes, scores=module.scores)
    result = lineage_tui.compare(named, MODEL, (x,))
    assert (result.first, result.unchecked) == (None, ("output.scores",))
    assert "every module" not in result.headline


@pytest.mark.parametrize(
    "wrong",
    [
        lambda y: y.reshape(8, 4),
        lambda y: y + 1e-3 * (torch.arange(32).reshape(4, 8) == 31),
        lambda y: y * 1.002,
    ],
    ids=["shape", "one element", "scale"],
)
def test_a_large_mask_hides_no_error(wrong):
    mask = torch.tensor([-1e9] + [0.0] * 7)
    module, x = Net(lambda self, x: self.a(x) + mask, **linears("a")), rows()
    export(Net(lambda self, x: wrong(self.a(x) + mask), a=module.a), x)
    assert blamed(module, x) == ""


def test_a_mask_hides_no_error_in_small_numbers():
    mask, x = torch.tensor([-1e9] + [0.0] * 7), rows()
    export(Net(lambda _, x: x * 2e-6 + mask), x)
    assert first(Net(lambda _, x: x * 1e-6 + mask), x) is not None


def test_integers_must_be_the_same():
    x = torch.arange(4) + 10**12
    export(Net(lambda _, x: x + 1), x)
    assert first(Net(lambda _, x: x + 1), x) is None
    assert first(Net(lambda _, x: x + 2), x) is not None


def test_outputs_that_are_all_nan_are_no_pass():
    module, x = Net(lambda _, x: x.log()), -torch.ones(2)
    export(module, x)
    with pytest.raises(RuntimeError, match="NaN"):
        first(module, x)


@both_exporters
def test_an_input_that_the_graph_refuses(dynamo):
    module = nn.Sequential(nn.Linear(8, 8)).eval()
    export(module, rows(2), dynamo=dynamo)
    with pytest.raises(RuntimeError, match=r"float32\[2,8\].*float32\[3,8\]"):
        first(module, rows(3))


def test_a_size_that_tracing_froze_is_blamed():
    flatten = Net(lambda _, x: x.reshape(int(x.shape[0]), 2, 4))
    module = nn.Sequential(nn.Linear(8, 8), flatten, nn.Tanh()).eval()
    export(module, rows(2), input_names=["x"], dynamic_axes={"x": [0]})
    difference = first(module, rows(3))
    assert difference.module == "1" and "the graph fails" in difference.message


@both_exporters
def test_unused_arguments_and_plain_numbers(dynamo):
    module = Net(lambda self, unused, _, x, gain, more: self.a(x) * gain + more[1], a=nn.Linear(8, 8))
    args = (rows(), None, rows(), 2.5, [rows(), rows()])
    export(module, *args, dynamo=dynamo)
    assert first(module, *args) is None


def test_a_plain_number_among_the_outputs():
    module, x = Net(lambda self, x: (x.shape[0], self.a(x)), **linears("a")), rows()
    export(module, x)
    assert first(module, x) is None


def test_the_arguments_are_left_as_they_were():
    module, x = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(8, 8)).eval(), rows()
    export(module, x.clone())
    before = x.clone()
    assert first(module, x) is None
    assert torch.equal(x, before)


def export_in_training(module, x, dynamo):
    options = {} if dynamo else {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    export(module.train(), x, dynamo=dynamo, **options)


@both_exporters
def test_a_live_dropout_is_blamed(dynamo):
    inner = Net(lambda self, x: x + self.drop(self.a(x)), a=nn.Linear(8, 8), drop=nn.Dropout(0.1))
    module, x = nn.Sequential(nn.Dropout(0.0), inner, nn.Linear(8, 8), nn.Dropout()), rows()
    export_in_training(module, x, dynamo)
    difference = first(module, x)
    assert difference.module == "1.drop" and "eval()" in difference.message
    edit(forget_scopes)
    assert blamed(module, x) == "1.drop"


@both_exporters
def test_a_dropout_in_a_forward_is_blamed_on_that_module(dynamo):
    inner = Net(lambda self, x: self.b(nn.functional.dropout(self.a(x), training=self.training)), **linears("a", "b"))
    module, x = nn.Sequential(inner, nn.Linear(8, 8)), rows()
    export_in_training(module, x, dynamo)
    assert blamed(module, x) == "0"


def repeat(self, x):
    for _ in range(2 if x.sum() > 0 else 3):
        x = self.a(x)
    return self.b(x)


# Each does one thing for a positive input and another for a negative one.
TRACED = {
    "item": lambda self, x: self.b(self.a(x) * x.sum().item()),
    "item at the end": lambda self, x: self.b(self.a(x)) + x.sum().item(),
    "branch": lambda self, x: self.b(self.a(x) * 2 if x.sum() > 0 else self.a(x)),
    "branch on the input": lambda self, x: self.b(self.a(x.tanh() if x.sum() > 0 else x)),
    "other child": lambda self, x: self.a(x) if x.sum() > 0 else self.b(x),
    "optional child": lambda self, x: self.b(self.a(x) if x.sum() > 0 else x),
    "optional last child": lambda self, x: self.b(self.a(x)) if x.sum() > 0 else self.a(x),
    "loop": repeat,
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", TRACED)
def test_what_tracing_froze_is_blamed_on_the_parent(name, sign):
    module = nn.Sequential(nn.Tanh(), Net(TRACED[name], **linears("a", "b")), nn.Linear(8, 8)).eval()
    x = sign * rows().abs()
    export(module, x)
    assert first(module, x) is None
    assert blamed(module, -x) == "1"


@pytest.mark.parametrize("wrap", [float, torch.tensor, lambda number: torch.full((8,), number)])
def test_a_frozen_item_that_is_passed_on_is_blamed_on_the_parent(wrap):
    inner = Net(lambda self, x: self.scale(x, wrap(x.max().item())), scale=Net(lambda _, x, gain: x * gain))
    module, x = nn.Sequential(inner, nn.Linear(8, 8)).eval(), rows()
    export(module, x)
    assert first(module, x) is None
    assert blamed(module, 2 * x) == "0"


def test_a_failing_node_of_the_parent_is_not_blamed_on_the_next_child():
    inner = Net(lambda self, x: self.a(x.reshape(len(x), 1, 8)), **linears("a"))
    module = nn.Sequential(nn.Tanh(), inner).eval()
    export(module, rows(2), input_names=["x"], dynamic_axes={"x": [0]})
    assert blamed(module, rows(3)) == "1"


def test_a_frozen_choice_between_two_arguments_is_no_pass():
    module, x, y = Net(lambda self, x, y: self.a(x if x.sum() > 0 else y), **linears("a")), rows().abs(), rows()
    export(module, x, y)
    assert first(module, x, y) is None
    assert blamed(module, -x, y) == ""
    export(module, x, y, input_names=["unclear"])
    with pytest.raises(RuntimeError, match="input_names"):
        first(module, -x, y)


def test_an_output_that_cancels_to_nothing_is_no_fault():
    module, x = Net(lambda self, x: (self.norm(x), self.norm(x).mean(-1)), norm=nn.LayerNorm(8)), rows(32)
    export(module, x)
    result = lineage_tui.compare(module, MODEL, (x,))
    assert (result.first, result.unchecked) == (None, ("output.1",))


def test_a_default_that_the_exporter_made_an_input():
    class Scaled(nn.Module):
        def forward(self, x, gain=2.5):
            return x * gain

    export(Scaled(), rows())
    assert first(Scaled(), rows()) is None


def test_a_frozen_item_is_placed_without_scopes():
    module, x = nn.Sequential(Net(TRACED["item"], **linears("a", "b")), nn.Linear(8, 8)).eval(), rows()
    export(module, x)
    edit(forget_scopes)
    assert blamed(module, -x) == "0"


def test_a_frozen_flag_is_blamed_on_the_parent():
    inner = Net(lambda self, x: self.b(self.a(x) * 2 if self.doubles else self.a(x)), **linears("a", "b"))
    module, x = nn.Sequential(inner, nn.Linear(8, 8)).eval(), rows()
    inner.doubles = True
    export(module, x, dynamo=True)
    inner.doubles = False
    assert blamed(module, x) == "0"


def blocks():
    stem = nn.Sequential(nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU())
    encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module = nn.Sequential(stem, nn.Linear(8, 8), nn.GELU(), encoder, nn.Flatten(), nn.Linear(32, 3))
    for weight in module.parameters():
        nn.init.normal_(weight, std=0.5)
    return module.eval()


@both_exporters
def test_each_changed_weight_is_blamed_on_its_module(dynamo):
    module, x = blocks(), torch.randn(2, 4, 8)
    export(module, x, dynamo=dynamo)
    assert first(module, x) is None
    # The Conv is folded into its norm, and the attention uses the weights of its projection without calling it.
    stands_for = {"0.0": "0.1", "3.self_attn.out_proj": "3.self_attn"}
    for name, _ in module.named_parameters():
        changed = copy.deepcopy(module)
        changed.get_parameter(name).data *= 1.05
        owner = name.rpartition(".")[0]
        assert blamed(changed, x) == stands_for.get(owner, owner), name


def test_a_changed_weight_is_placed_without_scopes():
    module, x = blocks(), torch.randn(2, 4, 8)
    export(module, x)
    edit(forget_scopes)
    assert first(module, x) is None
    for name in ["0.1", "1", "3.linear2", "5"]:
        changed = copy.deepcopy(module)
        changed.get_submodule(name).weight.data *= 1.05
        assert blamed(changed, x) == name


def test_a_dropped_activation_is_blamed():
    module, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)).eval(), rows()
    export(nn.Sequential(module[0], nn.Identity(), module[2]).eval(), x)
    assert blamed(module, x) == "1"


def test_a_wrong_scale_that_a_norm_hides_is_blamed():
    block = Net(lambda self, x: x + self.a(self.norm(x)), norm=nn.LayerNorm(8, eps=1e-12), **linears("a"))
    module, x = nn.Sequential(nn.Linear(8, 8, bias=False), block).eval(), rows()
    export(module, x)
    module[0].weight.data *= 1.1
    assert blamed(module, x) == "0"


def test_one_noisy_element_hides_no_error_in_the_others():
    """The first element is the small difference of two large numbers, which any rounding moves."""
    level = torch.tensor([30.1] + [0.0] * 63)
    x = (torch.rand(64) + 1).half().float()
    x[0] = 31.125
    export(Net(lambda _, x: (x - level.half()) * 1.04), x.half())
    assert first(Net(lambda _, x: x - level.half().float()), x) is not None


def test_a_float16_export_passes_and_a_fault_in_it_does_not():
    module, x = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8)).eval(), rows()
    export(copy.deepcopy(module).half(), x.half())
    assert first(module, x) is None
    module[0].weight.data *= 1.2
    assert blamed(module, x) == "0"


def tiny_llama():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=2, initializer_range=0.3, **sizes)
    config._attn_implementation = "eager"
    return transformers.LlamaForCausalLM(config).eval()


def export_with_cache(decoder):
    optimum = pytest.importorskip("optimum.exporters.onnx")
    optimum.onnx_export_from_model(copy.deepcopy(decoder), ".", task="text-generation-with-past", do_validation=False)
    os.rename("model.onnx", MODEL)


def test_a_decoder_with_a_cache():
    decoder, prompt, token = tiny_llama(), torch.tensor([[5, 9, 2, 7]]), torch.tensor([[11]])
    export_with_cache(decoder)
    result = lineage_tui.compare(decoder, MODEL, (prompt,))
    assert (result.first, result.unchecked) == (None, ())

    cache = decoder(prompt).past_key_values
    assert first(decoder, token, past_key_values=cache) is None
    assert cache.get_seq_length() == 4

    changed = copy.deepcopy(decoder)
    changed.model.layers[1].self_attn.k_proj.weight.data *= 1.05
    assert blamed(changed, token, past_key_values=cache) == "model.layers.1.self_attn.k_proj"

    def cross_inputs(graph):
        crossed = {
            "past_key_values.1.key": "past_key_values.1.value",
            "past_key_values.1.value": "past_key_values.1.key",
        }
        for node in graph.node:
            node.input[:] = [crossed.get(name, name) for name in node.input]

    edit(cross_inputs)
    assert blamed(decoder, token, past_key_values=cache) == "model.layers.1.self_attn"


def test_a_cache_that_only_the_graph_has_is_unchecked():
    decoder = tiny_llama()
    export_with_cache(decoder)
    result = lineage_tui.compare(decoder, MODEL, (torch.tensor([[5, 9]]),), {"use_cache": False})
    assert result.first is None and "present.1.value" in result.unchecked


def test_a_decoder_with_open_extents_and_scopes_of_its_own():
    """As onnxruntime-genai's builder writes one."""
    decoder, prompt = tiny_llama(), torch.tensor([[5, 9, 2]])
    export_with_cache(decoder)

    def rebuild(graph):
        for port in graph.input[2:]:
            port.type.tensor_type.shape.dim[-1].dim_param = "width"
        for node in graph.node:
            node.name = node.name.replace("/self_attn/", "/attn/")

    edit(rebuild)
    assert first(decoder, prompt) is None
    decoder.model.layers[1].self_attn.v_proj.weight.data *= 1.05
    assert blamed(decoder, prompt) == "model.layers.1.self_attn.v_proj"


def test_a_cache_that_comes_out_wrong_fails_though_the_logits_are_right():
    decoder = tiny_llama()
    export_with_cache(decoder)

    def halve_a_cache(graph):
        graph.initializer.append(numpy_helper.from_array(np.float32(0.5), "half"))
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = ["whole" if name == "present.1.value" else name for name in names]
        graph.node.append(onnx.helper.make_node("Mul", ["whole", "half"], ["present.1.value"]))

    edit(halve_a_cache)
    assert "`present.1.value`" in first(decoder, torch.tensor([[5, 9, 2]])).message

"""A replay is the program's own run."""

import shutil
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from harness import compile_c, fields_of, finish, model, python, record, replays_exactly, rules, save, tui

ROOT = "m (float[4] x) => (float[4] y) { [scale] t = Mul(x, w)  [root] y = Sqrt(t) }"
GELU = "m (float[4] x) => (float[4] y) { t = Mul(x, w)  y = com.microsoft.Gelu(t) }"
RUN = '\nprint(ort.InferenceSession("m.onnx", options).run(None, {"x": x})[0][0])'
FOURS = np.full(4, 4, np.float32)


def save_with_data_file(path="m.onnx"):
    onnx.save(model(ROOT, w=FOURS), path, save_as_external_data=True, location="m.data", size_threshold=0)


def test_a_configuration_entry_that_changes_the_result():
    save(GELU, w=np.full(4, -2.5, np.float32))
    exact = record(python(RUN), name="exact.run").stdout
    assert (
        record(python('options.add_session_config_entry("optimization.enable_gelu_approximation", "1")' + RUN)).stdout
        != exact
    )
    replays_exactly(1)
    assert "enable_gelu_approximation was 1 and not set" in str(tui("diff", "a.run", "exact.run", status=1)["notes"])


def test_an_entry_that_writes_a_file_is_not_replayed():
    save(ROOT, w=FOURS)
    record(python('options.add_session_config_entry("session.optimized_model_filepath", "saved.onnx")' + RUN))
    Path("saved.onnx").unlink(missing_ok=True)
    replays_exactly(1)
    assert not Path("saved.onnx").exists()


def test_a_dimension_override_refuses_again_what_it_refused():
    save()
    record(python('options.add_free_dimension_override_by_name("n", 3)' + RUN), status=1)
    report = tui("run", "a.run", status=1)
    assert report["stopped"]["component"] == "m" and "optimisers" not in str(report["findings"])


def test_one_model_under_two_levels_and_the_flag_that_overrides_both():
    # With its optimisers, ONNX Runtime drops the product with the model's own weight, and so ignores the supplied one.
    save(ROOT.replace("[scale] t = Mul(x, w)", "a = Abs(x)  t = Mul(a, w)"), w=np.ones(1, np.float32))
    body = """
        value = ort.OrtValue.ortvalue_from_numpy(np.full(1, 9, np.float32))
        options.add_initializer("w", value)
        for level in "ORT_DISABLE_ALL", "ORT_ENABLE_ALL":
            options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
            print(ort.InferenceSession("m.onnx", options).run(None, {"x": x})[0][0])"""
    assert record(python(body)).stdout == "3.0\n1.0\n"
    replays_exactly(2)
    for level, component in ("all", "`m`"), ("none", "`m-2`"):
        (differs,) = tui("run", "a.run", "--optimize", level)["findings"]
        assert differs["rule"] == "record/differs" and component in differs["message"]


SUPPLIES = {
    "initializer": 'options.add_initializer("w", value)',
    "external": 'options.add_external_initializers(["w"], [value])',
    "file": 'options.add_external_initializers_from_files_in_memory(["m.data"], [negative], [16])',
}


@pytest.mark.parametrize("way", SUPPLIES)
def test_the_operator_at_which_supplied_weights_give_a_nan(way):
    save_with_data_file()
    if way != "initializer":
        Path("m.data").unlink()
    record(python(f"negative = -x\nvalue = ort.OrtValue.ortvalue_from_numpy(negative)\n{SUPPLIES[way]}" + RUN))
    assert tui("run", "a.run", "--break", "nonfinite", status=1)["stopped"]["node"] == "root"
    assert "supplied" in str(tui("check", "a.run")["holds"])

    # The record of the replay has them too.
    tui("run", "a.run", "--record", "b.run")
    replays_exactly(1, "b.run")


def test_a_model_whose_data_lie_in_a_folder_that_the_options_name():
    Path("weights").mkdir()
    save_with_data_file("weights/m.onnx")
    shutil.move("weights/m.onnx", "m.onnx")
    key = "session.model_external_initializers_file_folder_path"
    record(python(f'options.add_session_config_entry("{key}", os.path.abspath("weights"))' + RUN))
    replays_exactly(1)
    Path("weights/m.data").write_bytes(bytes(16))
    assert rules(tui("run", "a.run", status=1)) == ["record/model"]


@pytest.mark.parametrize("source", ['"m.ort"', 'open("m.ort", "rb").read()'])
def test_a_model_in_the_ort_format(source):
    options = ort.SessionOptions()
    options.optimized_model_filepath = "m.ort"
    ort.InferenceSession(model(ROOT, w=FOURS).SerializeToString(), options)
    record(python(f'session = ort.InferenceSession({source})\nfor sign in 1, -1: session.run(None, {{"x": sign * x}})'))
    replays_exactly(2)
    assert tui("run", "a.run", "--break", "nonfinite", status=1)["stopped"]["iteration"] == 1

    tui("run", "a.run", "--record", "b.run")
    tui("diff", "a.run", "b.run")
    Path("m.ort").unlink()
    tui("run", "b.run", status=int(source == '"m.ort"'))


def test_a_recorded_nan_is_found_though_the_model_is_gone():
    save(ROOT, w=-FOURS)
    record(python(RUN))
    Path("m.onnx").unlink()
    assert rules(tui("run", "a.run", status=1)) == ["record/model", "record/nonfinite"]


def test_a_recorded_nan_that_the_replay_does_not_give():
    save(ROOT, w=FOURS)
    # ONNX Runtime reads a supplied weight where it lies, and the record has it as it was at the start.
    body = """
        weight = x.copy()
        value = ort.OrtValue.ortvalue_from_numpy(weight)
        options.add_initializer("w", value)
        session = ort.InferenceSession("m.onnx", options)
        weight[:] = -1
        print(session.run(None, {"x": x})[0][0])"""
    assert record(python(body)).stdout == "nan\n"
    assert rules(tui("run", "a.run", "--break", "nonfinite", status=1)) == ["record/nonfinite"]


def test_a_library_of_custom_operators_is_loaded_only_if_it_is_named():
    save(ROOT, w=FOURS)
    source = """
        #include <stdio.h>
        __attribute__((constructor)) static void mark(void) { fclose(fopen("loaded", "w")); }
        void *RegisterCustomOps(void *options, void *base) { return NULL; }"""
    library = compile_c(source, "ops.so", "-shared", "-fPIC")
    record(python(f'options.register_custom_ops_library("{library}")' + RUN))
    Path("loaded").unlink()
    replays_exactly(1)
    assert not Path("loaded").exists()
    tui("run", "a.run", "--custom-ops", "ops.so")
    assert Path("loaded").exists()


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_session_that_fails_after_some_calls(goes_on):
    save(ROOT, w=FOURS)
    body = f'{RUN}\ntry: ort.InferenceSession("absent.onnx")\nexcept Exception: pass{RUN * goes_on}'
    assert "1 session failed to load" in record(python(body)).stderr
    report = tui("run", "a.run", status=0 if goes_on else 1)
    assert (report["invocations"], rules(report)) == (1 + goes_on, ["record/load"])
    assert "absent.onnx" in report["findings"][0]["message"]


@pytest.mark.parametrize("key", ["azure.auth_key", "url"])
def test_a_secret_in_an_option_stays_out(key):
    save(ROOT, w=FOURS)
    record(python(f'options.add_session_config_entry("{key}", "made-" + "up")' + RUN))
    assert b"made-up" not in Path("a.run").read_bytes()
    assert key in fields_of("session")[0]["setup"]["config"]


@pytest.mark.parametrize("order", ["False, True", "True, False"])
def test_subnormal_numbers_are_flushed_on_the_threads_where_the_program_s_were(order):
    # Only the first session of a process sets the mode of the thread that makes it.
    save("m (float[4] x) => (float[4] y) { t = Mul(x, w)  y = Div(t, t) }", w=np.full(4, 1e-40, np.float32))
    body = f"""
        def session(flushes):
            options = ort.SessionOptions()
            options.add_session_config_entry("session.set_denormal_as_zero", str(int(flushes)))
            return ort.InferenceSession("m.onnx", options)
        for each in reversed(list(map(session, [{order}]))): each.run(None, {{"x": x}})"""
    record(python(body))
    replays_exactly(2)


def test_an_adapter_that_the_runtime_ignores_is_not_replayed():
    save(ROOT.replace("float[4] x", "float[4] x, float[4] w"), w=FOURS)
    body = """
        file, adapter, how = ort.AdapterFormat(), ort.LoraAdapter(), ort.RunOptions()
        file.set_parameters({"w": ort.OrtValue.ortvalue_from_numpy(x)})
        file.export_adapter("a.onnx_adapter")
        adapter.Load("a.onnx_adapter")
        how.add_active_adapter(adapter)
        session = ort.InferenceSession("m.onnx")
        binding = session.io_binding()
        binding.bind_cpu_input("x", x), binding.bind_output("y")
        session.run_with_iobinding(binding, how)
        print(binding.copy_outputs_to_cpu()[0][0], session.run(None, {"x": x}, how)[0][0])"""
    assert record(python(body)).stdout == "2.0 1.0\n"
    replays_exactly(2)


def test_a_call_that_ended_the_program_and_works_in_the_replay():
    save()
    body = """
        session = ort.InferenceSession("m.onnx")
        binding = session.io_binding()
        binding.bind_cpu_input("x", x), binding.bind_output("y", "cpu", 0, np.float32, [3], x.ctypes.data)
        session.run_with_iobinding(binding)"""
    record(python(body), status=1)
    assert rules(tui("run", "a.run", status=1)) == ["record/raised"]


def test_the_calls_after_one_that_was_given_nonsense():
    save()
    body = """
        try: ort.InferenceSession("m.onnx", {"wrong": "options"})
        except TypeError: pass
        try: ort.InferenceSession("m.onnx").run(None, {"x": b"x"})
        except Exception: pass"""
    record(python(textwrap.dedent(body) + RUN))
    report = tui("run", "a.run")
    assert (report["invocations"], rules(report)) == (2, ["record/raised"])


def test_a_replay_that_differs_vouches_for_nothing():
    save("m (float[4] x) => (float[4] y) { y = RandomUniformLike(x) }")
    record(python(RUN))
    assert rules(tui("run", "a.run")) == ["record/differs"]
    assert tui("run", "a.run", "--strict", status=1)["unchecked"]


def test_a_session_from_before_the_block_whose_weights_were_supplied_unseen():
    save(ROOT, w=FOURS)
    body = """
        import lineage_tui
        value = ort.OrtValue.ortvalue_from_numpy(x)
        options.add_initializer("w", value)
        session = ort.InferenceSession("m.onnx", options)
        with lineage_tui.record("a.run"): session.run(None, {"x": x})"""
    finish(python(body))
    assert rules(tui("run", "a.run", status=1)) == ["record/differs"]

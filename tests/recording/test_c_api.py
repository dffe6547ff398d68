"""Programs that reach ONNX Runtime through its C API."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from harness import (
    BINARY,
    HERE,
    LIBRARY,
    calls,
    compile_c,
    fields_of,
    finish,
    model,
    python,
    record,
    replays_exactly,
    save,
    tui,
)

ROOT = "m (float[4] x{}) => (float[4] y) {{ [scale] t = Mul(x, w)  [root] y = Sqrt(t) }}"
START = f"""
import ctypes, os, sys, threading
sys.path.insert(0, "{HERE}")
from c_api import *
api, x = Api("{LIBRARY}"), np.ones(4, np.float32)
"""
# Its one call is on line 13.
CALLER = """
#include <stdint.h>
#include <stddef.h>
typedef void *(*Function)();
extern struct { Function *(*GetApi)(uint32_t); } *OrtGetApiBase(void);
int ENTRY(void) {
    Function *api = OrtGetApiBase()->GetApi(11);
    void *environment, *session, *memory, *input, *output = NULL;
    float x[] = {1, 2, 3, 4}; int64_t shape = 4; const char *in = "x", *out = "y";
    if (api[3](3, "test", &environment) || api[7](environment, "m.onnx", NULL, &session)) return 1;
    if (api[69](0, 0, &memory) || api[49](memory, x, sizeof x, &shape, (size_t)1, 1, &input)) return 1;
    return NULL !=
        api[9](session, NULL, &in, &input, (size_t)1, &out, (size_t)1, &output);
}
"""


def through_c(body):
    return python(body, START)


def linked(output, *flags, source=CALLER):
    if not Path("libonnxruntime.so.1").exists():
        Path("libonnxruntime.so.1").symlink_to(LIBRARY)
    entry = "entry" if "-shared" in flags else "main"
    return compile_c(source, output, f"-DENTRY={entry}", "libonnxruntime.so.1", "-Wl,-rpath,$ORIGIN", *flags)


@pytest.mark.parametrize("flags, site", [([], "app.c:13 in main"), (["-g0"], "main in app"), (["-s"], "app+0x")])
def test_each_call_has_its_caller(flags, site):
    save()
    record([linked("app", *flags)])
    assert site in fields_of("call")[0]["site"]


@pytest.mark.parametrize("mode", ["os.RTLD_LOCAL", "os.RTLD_GLOBAL", "os.RTLD_DEEPBIND"])
def test_a_plugin_that_is_linked_to_the_runtime(mode):
    save()
    record(
        python(
            f'assert ctypes.CDLL("{linked("plugin.so", "-shared", "-fPIC")}", {mode}).entry() == 0',
            "import ctypes, os\n",
        )
    )
    replays_exactly(1)


SHIM = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    void *OrtGetApiBase(void) { puts("shim"); return ((void *(*)(void))dlsym(RTLD_NEXT, "OrtGetApiBase"))(); }
    int puts(const char *text) {
        printf("through ");
        return ((int (*)(const char *))dlsym(RTLD_NEXT, "puts"))(text);
    }"""


@pytest.mark.parametrize("preloaded", ["shim", "runtime"])
def test_the_user_s_own_preload_still_works(preloaded):
    save()
    library = compile_c(SHIM, "shim.so", "-shared", "-fPIC") if preloaded == "shim" else str(LIBRARY)
    environment = {**os.environ, "LD_PRELOAD": library}
    alone = finish([linked("app")], env=environment).stdout
    assert record([linked("app")], env=environment).stdout == alone == "through shim\n" * (preloaded == "shim")
    replays_exactly(1)


def test_a_program_that_looks_for_the_runtime_does_not_find_ours():
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        int main(void) { return dlerror() || dlsym(RTLD_DEFAULT, "OrtGetApiBase") || !dlerror(); }"""
    assert "statically linked" in record([compile_c(source, "app", "-ldl")]).stderr


def test_two_runtimes_and_python_s_own_in_one_process():
    save()
    shutil.copy(LIBRARY, "renamed.so")
    body = """
        import onnxruntime
        for each in api, Api("./renamed.so"): each.run(each.session(), each.floats(x))
        onnxruntime.InferenceSession("m.onnx").run(None, {"x": x})"""
    record(through_c(body))
    replays_exactly(3)


def test_an_asynchronous_run():
    save()
    body = """
        options, done = api.make("CreateSessionOptions"), threading.Event()
        api.call("SetIntraOpNumThreads", options, 2)
        callback = ctypes.CFUNCTYPE(None, WORD, WORD, WORD, WORD)(lambda data, *_: (print(data), done.set()))
        inputs, outputs, names = words(api.floats(x)), words(None), [words(b"x"), words(b"y")]
        api.call("RunAsync", api.session(options), None, names[0], inputs, 1, names[1], 1, outputs, callback, 42)
        done.wait()"""
    assert record(through_c(body)).stdout == "42\n"
    assert calls()[0]["y"].tolist() == [-1] * 4


def test_a_bound_input_that_was_released_and_then_changed():
    save()
    body = """
        session, value = api.session(), api.floats(x)
        binding = api.make("CreateIoBinding", session)
        api.call("BindInput", binding, b"x", value)
        api.raw("ReleaseValue", value)
        api.call("BindOutputToDevice", binding, b"y", api.memory)
        for x[0] in 5, 6: api.call("RunWithBinding", session, None, binding)"""
    record(through_c(body))
    assert [(ports["x"][0], ports["y"][0]) for ports in calls()] == [(5, -5), (6, -6)]


@pytest.mark.parametrize(
    "graph, value",
    [
        ("g (string[n] x) => (string[n] y) { y = Identity(x) }", 'api.strings("é".encode(), b"")'),
        (
            "g (seq(float[n]) x) => (seq(float[n]) y) { y = Identity(x) }",
            'api.make("CreateValue", words(api.floats(x), api.floats(x[:2])), 2, SEQUENCE)',
        ),
        (
            "g (float[1,4] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s=[4,3,2,1]>(x) }",
            "api.floats(x[None])",
        ),
    ],
    ids=["strings", "sequence", "maps"],
)
def test_values_that_are_no_numbers(graph, value):
    save(graph)
    record(through_c(f"api.run(api.session(), {value})"))
    replays_exactly(1)


SUPPLIES = {
    "initializer": 'api.call("AddInitializer", options, b"w", value)',
    "external": 'api.call("AddExternalInitializers", options, words(b"w"), words(value), 1)',
    "adapter": 'lora = api.make("CreateLoraAdapter", b"a.onnx_adapter", None); '
    'api.call("RunOptionsAddActiveLoraAdapter", how, lora)',
}


@pytest.mark.parametrize("way", SUPPLIES)
def test_supplied_weights_through_options_that_were_cloned(way):
    graph = model(ROOT.format(", float[4] w" * (way == "adapter")), w=np.full(4, 4, np.float32))
    onnx.save(graph, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    adapter = ort.AdapterFormat()
    adapter.set_parameters({"w": ort.OrtValue.ortvalue_from_numpy(np.full(4, -1, np.float32))})
    adapter.export_adapter("a.onnx_adapter")
    body = f"""
        negative = -x
        options, how, value = api.make("CreateSessionOptions"), api.make("CreateRunOptions"), api.floats(negative)
        api.call("SetSessionGraphOptimizationLevel", options, 1)
        {SUPPLIES[way]}
        copy = api.make("CloneSessionOptions", options)
        api.raw("ReleaseSessionOptions", options)
        api.run(api.session(copy), api.floats(x), how)"""
    record(through_c(body))
    assert fields_of("session")[0]["setup"]["optimization_level"] == 1
    assert tui("run", "a.run", "--break", "nonfinite", status=1)["stopped"]["node"] == "root"


def test_a_fork_while_other_threads_are_being_recorded():
    save()
    body = """
        options = api.make("CreateSessionOptions")
        api.call("SetIntraOpNumThreads", options, 1)
        mine, theirs, value = api.session(options), api.session(options), api.floats(x)
        threading.Thread(target=lambda: [api.run(theirs, value) for _ in range(3000)]).start()
        for _ in range(30):
            if os.fork() == 0:
                api.run(mine, value)
                os._exit(0)
            os.wait()"""
    record(through_c(body))
    replays_exactly(3030)


def test_a_call_on_a_thread_with_a_small_stack():
    save()
    source = """
        #include <pthread.h>
        int entry(void);
        static void *start(void *unused) { return (void *)(long)entry(); }
        int main(void) {
            pthread_attr_t small; pthread_t thread; void *failed;
            pthread_attr_init(&small), pthread_attr_setstacksize(&small, 64 << 10);
            return pthread_create(&thread, &small, start, 0) || pthread_join(thread, &failed) || failed;
        }"""
    record([compile_c(source, "app", linked("plugin.so", "-shared", "-fPIC"), "-pthread")])
    assert "plugin.so.c:13 in entry" in fields_of("call")[0]["site"]


def test_a_large_call_in_a_library_s_constructor_which_holds_the_loader_s_lock():
    save("g (float[n] x) => (float[n] y, float[n] z) { y = Neg(x)  z = Abs(x) }")
    warming = CALLER.replace("int ENTRY", "__attribute__((constructor)) int ENTRY")
    warming = warming.replace(
        "float x[] = {1, 2, 3, 4}; int64_t shape = 4;", "static float x[1 << 21]; int64_t shape = 1 << 21;"
    )
    warming = warming.replace('*out = "y"', '*out[] = {"y", "z"}').replace("*output = NULL", "*output[2] = {0}")
    plugin = linked("plugin.so", "-shared", "-fPIC", source=warming.replace("(size_t)1, &output", "(size_t)2, &output"))
    record(python(f'ctypes.CDLL("{plugin}")', "import ctypes\n"))
    replays_exactly(1)


def test_diagnose_records_a_program_and_names_its_line():
    save(ROOT.format(""), w=np.full(4, -1, np.float32))
    done = finish([BINARY, "diagnose", "--json", "--", linked("app")], status=1)
    cause = json.loads(done.stdout)["cause"]
    assert (cause["rule"], cause["node"]) == ("run/nonfinite", "root")
    assert "app.c:13" in cause["site"]
    assert not list(Path().glob("*.run"))

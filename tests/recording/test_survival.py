"""The file is a record at every moment, and the program does not notice it."""

import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import calls, fields_of, finish, python, record, recording, replays_exactly, rules, save, tui

SESSION = 'session = ort.InferenceSession("m.onnx")\ncall = lambda x=x: session.run(None, {"x": x})[0]\n'
# It keeps the size and the time, as `cp -p` may.
OVERWRITE = """
before = os.stat("m.onnx")
open("m.onnx", "wb").write(bytes(before.st_size))
os.utime("m.onnx", ns=(before.st_atime_ns, before.st_mtime_ns))"""


@pytest.fixture(autouse=True)
def with_a_model(in_a_folder, monkeypatch):
    save()
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("temporary"))


def program(body):
    return python(SESSION + body)


@pytest.mark.parametrize("size", [4, 100_000], ids=["mapped", "written"])
@pytest.mark.parametrize("seed", range(2))
def test_a_job_of_several_processes_that_is_killed_at_any_moment(size, seed):
    body = f"""
os.fork(), os.fork()
for turn in range(10**9):
    call(np.full({size}, turn, np.float32))
    if turn == 20: os.write(1, b".")"""
    job = subprocess.Popen(recording(program(body)), stdout=subprocess.PIPE, start_new_session=True)
    assert job.stdout.read(4) == b"...."
    time.sleep(random.Random(seed).random() / 50)
    os.killpg(job.pid, signal.SIGKILL)
    job.communicate()
    report = tui("run", "a.run")
    assert report["invocations"] > 80 and set(rules(report)) <= {"record/cut", "record/raised"}
    assert report["unchecked"]


def test_a_signal_to_the_job_is_not_lost_while_the_program_is_being_started():
    for _ in range(30):
        job = subprocess.Popen(recording(["sleep", "30"]), stderr=subprocess.DEVNULL, start_new_session=True)
        # Its first child is started just before the program.
        with open(f"/proc/{job.pid}/task/{job.pid}/children", "rb", 0) as children:
            while not os.pread(children.fileno(), 64, 0):
                assert job.poll() is None
        os.killpg(job.pid, signal.SIGTERM)
        assert job.wait() == -signal.SIGTERM


def test_workers_that_are_killed_cost_the_others_no_call():
    body = """
for _ in range(15):
    worker = os.fork()
    while worker == 0: call(np.random.rand(200_000).astype(np.float32))
    time.sleep(0.01)
    os.kill(worker, 9), os.wait()
    call(7 * x)"""
    record(program(body))
    assert sum(len(ports["x"]) == 4 for ports in calls()) == 15
    assert rules(tui("check", "a.run")) == []


def test_a_block_that_is_killed_leaves_its_record():
    finish(
        program('import lineage_tui\nwith lineage_tui.record("a.run"): call(), call(), os.kill(0, 9)'),
        -9,
        start_new_session=True,
    )
    assert tui("run", "a.run")["invocations"] == 2


def test_a_block_inside_a_recorded_program_gives_each_record_each_call_once():
    record(program('import lineage_tui\nwith lineage_tui.record("b.run"): call()\ncall(), ort.SessionOptions()'))
    replays_exactly(2)
    replays_exactly(1, "b.run")


def test_a_finished_record_is_not_lost_to_a_run_that_is_killed():
    record(program("call()"))
    record(program("call(), call(), os.kill(0, 9)"), status=-9, start_new_session=True)
    assert [tui("run", name)["invocations"] for name in ("a.run", "a.partial.run")] == [1, 2]


def test_a_limit_on_the_size_of_files_stops_the_recording_and_not_the_program():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5 << 20, 5 << 20))

    body = "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\nfor i in range(30_000): call(i * x)\nprint('done')"
    done = record(program(body), preexec_fn=limit)
    assert done.stdout == "done\n" and "File too large" in done.stderr
    report = tui("run", "a.run")
    assert report["invocations"] > 5000 and report["unchecked"] and not report["findings"]


@pytest.mark.parametrize("flags", [["--max-size", "2MiB"], ["--last", "3"], ["--last", "3", "--max-size", "2MiB"]])
def test_a_bound_holds_while_the_program_runs(flags):
    body = """
import glob
def used(): return sum(os.path.getsize(path) for path in glob.glob("a.run*") + glob.glob("temporary/*/*"))
print(max((call(np.random.rand(8000).astype(np.float32)), used())[1] for _ in range(300)))"""
    assert int(record(program(body), *flags).stdout) < (2 << 20) + 4096
    if "--last" in flags:
        assert [fields["iteration"] for fields in fields_of("call")] == [297, 298, 299]
        replays_exactly(3, lacks_start=True)


def test_a_model_from_bytes_is_kept_once_by_all_processes():
    save("g (float[4] x) => (float[4] y) { s = ReduceSum(w)  y = Add(x, s) }", w=np.ones(1 << 18, np.float32))
    load = 'ort.InferenceSession(open("m.onnx", "rb").read()).run(None, {"x": x})'
    record(["sh", "-c", '"$@" & "$@"; wait', "sh", *python(f"{load}, {load}")])
    assert Path("a.run").stat().st_size < 1.1 * (1 << 20)
    replays_exactly(4)
    assert "whole model" in str(tui("check", "a.run")["holds"])


@pytest.mark.parametrize("deed", ['os.remove("m.onnx")', OVERWRITE])
@pytest.mark.parametrize("ending", ["", "os.kill(0, 9)"], ids=["ends", "is killed"])
def test_a_model_that_the_program_does_away_with(deed, ending):
    record(program(f"{deed}\ncall()\n{ending}"), status=-9 if ending else 0, start_new_session=True)
    assert tui("run", "a.run")["invocations"] == 1


def test_a_program_that_empties_the_folder_of_its_record():
    record(program('import shutil\ncall(), shutil.rmtree("out"), call()'), name="out/a.run")
    replays_exactly(2, "out/a.run")


def test_descriptors_folders_and_ignored_signals_are_the_program_s_own():
    body = """
for _ in range(100): call()
print(os.listdir("/proc/self/fd"), sorted(set(os.listdir()) - {"a.run"}))
print([line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn", "Threads"))])"""
    alone = finish(["nohup", *program(body)]).stdout
    assert finish(["nohup", *recording(program(body))]).stdout == alone
    state = ["sh", "-c", "ls /proc/self/fd; grep SigIgn /proc/self/status"]
    unusual = ["sh", "-c", 'trap "" PIPE; exec "$@" <&-', "sh"]
    assert finish([*unusual, *recording(state)]).stdout == finish([*unusual, *state]).stdout
    assert not [name for name in os.listdir("temporary") if name.startswith("lineage-tui")]


@pytest.mark.parametrize("kill", ["os.kill", "os.killpg"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGALRM"])
def test_each_signal_arrives_once(kill, name):
    body = f"""
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{name}])
for _ in range(5):
    {kill}(os.getsid(0), signal.{name})
    print([bool(signal.sigtimedwait([signal.{name}], seconds)) for seconds in (20, 0.1)])"""
    done = record(python(body, "import os, signal"), start_new_session=True)
    assert done.stdout == "[True, False]\n" * 5


def test_what_the_program_s_signal_handler_raises_reaches_the_program():
    body = """
def time_out(*_): raise TimeoutError
signal.signal(signal.SIGALRM, time_out)
for _ in range(20):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.003)
        for _ in range(20_000): call()
        print("lost")
    except TimeoutError: pass"""
    done = record(program(body))
    assert done.stdout == "" and done.stderr.endswith(" in a.run\n")


def test_a_worker_that_is_stopped_holds_up_no_other():
    body = """
worker = os.fork()
while worker == 0: call(np.random.rand(100_000).astype(np.float32))
time.sleep(0.1)
os.kill(worker, signal.SIGSTOP)
call(7 * x)
os.kill(worker, signal.SIGKILL)"""
    assert "recorded" in record(program(body), "--last", "50").stderr


def test_a_program_that_empties_the_temporary_folder_between_two_processes():
    record(["sh", "-c", '"$@"; rm -r temporary/*; "$@"', "sh", *program("call()")])
    replays_exactly(2)


def test_a_program_that_deletes_the_working_folder_leaves_no_finished_record():
    record(["sh", "-c", '"$@"; rm -r "$LINEAGE_TUI_RECORDING"; "$@"', "sh", *program("call()")])
    assert tui("run", "a.run", "--strict", status=1)["invocations"] == 1

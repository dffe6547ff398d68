"""Each check: the faults that it claims to cover, and how a user calls it. A new one joins `CHECKS`."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx

from . import oracle, recorded
from .faults import Area
from .healthy import NEW_TOKENS, PROMPT, Healthy
from .mutants import Mutant
from .program import Answer, Program, Verdict

FLOAT16_TARGET_DB = 40
# ONNX's evaluator also rounds the sums inside an operator, which neither a GPU nor the emulation does.
EVALUATOR_ALLOWANCE_DB = 6
QUANTISED_TARGET_DB = 20


@dataclass(frozen=True)
class Case:
    """A healthy model, or one of its mutants, in a folder."""

    program: Program
    healthy: Healthy
    folder: Path
    mutant: Mutant | None = None

    @property
    def graph(self) -> Path:
        return self.folder / "model.onnx"

    def path_in(self, folder: Path) -> Path:
        return folder if self.healthy.is_decoder else folder / "model.onnx"

    @property
    def path(self) -> Path:
        return self.path_in(self.folder)

    @property
    def inputs(self) -> list[object]:
        if self.healthy.is_decoder:
            return ["--prompt", PROMPT, "--max-new-tokens", NEW_TOKENS]
        return ["--input", self.healthy.inputs]


@dataclass(frozen=True)
class Check:
    name: str
    ask: Callable[[Case], Answer]
    covers: Callable[[Mutant], bool]
    takes: Callable[[Healthy], bool] = lambda _: True


def check(case: Case) -> Answer:
    return case.program.ask("check", case.graph)


def trace(case: Case) -> Answer:
    return case.program.ask("trace", case.healthy.checkpoint, case.graph)


def diff(case: Case) -> Answer:
    """A healthy export by one of PyTorch's exporters is held against that of the other."""
    original = case.healthy.folder
    if case.mutant is None and case.healthy.has_module and case.healthy.tool == "dynamo":
        original = original.with_name("torchscript")
    return case.program.ask("diff", case.path_in(original), case.path, *case.inputs)


def check_cache(case: Case) -> Answer:
    answer, report = case.program.report("run", case.path, *case.inputs, "--check-cache")
    expected = case.mutant.first_token if case.mutant else None
    if answer.verdict is Verdict.FAILED and expected is not None:
        named = report.get("cache", {}).get("first_token")
        if named != expected:
            return Answer(Verdict.WRONG, f"it names token {named}, and the first to differ is {expected}")
    return answer


def emulate(case: Case) -> Answer:
    return case.program.ask("run", case.path, *case.inputs, "--emulate", "float16", "--break", "nonfinite")


def bisect(case: Case) -> Answer:
    answer, report = case.program.report("bisect", case.path, *case.inputs)
    if case.mutant and answer.verdict is Verdict.FAILED and report.get("culprits") != ["DivMulFusion"]:
        return Answer(Verdict.WRONG, f"it blames {report.get('culprits')}: {answer.detail}")
    return answer


def repair(case: Case) -> Answer:
    """It has dealt with a mutant if it refuses and writes nothing, or if what it writes is right by the oracle."""
    source = case.healthy.source
    is_latent = case.mutant is not None and case.mutant.kind.area is Area.LATENT_OVERFLOW
    inputs = case.healthy.larger_sample() if is_latent else case.healthy.sample()
    with tempfile.TemporaryDirectory() as folder:
        written = Path(folder, "repaired.onnx")
        if source is None:
            goal: list[object] = ["--to", "float16"]
        else:
            goal = ["--reference", source.graph, "--min-snr", QUANTISED_TARGET_DB]
        answer = case.program.ask("repair", case.graph, *case.inputs, *goal, "--write", written)
        if answer.verdict is not Verdict.PASSED:
            return Answer(Verdict.WRONG, "it failed, and still wrote a model") if written.exists() else answer
        repaired = onnx.load(written)

    try:
        # The target is for the model as users run it. Fused integer kernels round otherwise, by tenths of a decibel.
        actual = oracle.Session(repaired, is_optimised=True).run(inputs)
    except (oracle.DoesNotLoad, oracle.DoesNotRun) as error:
        return Answer(Verdict.WRONG, f"what it wrote is refused: {error.__cause__}")
    expected = oracle.Session(onnx.load(case.graph if source is None else source.graph)).run(inputs)
    least = QUANTISED_TARGET_DB
    if source is None:
        actual = oracle.outputs_in_true_float16(repaired, inputs)
        least = FLOAT16_TARGET_DB - EVALUATOR_ALLOWANCE_DB
    reached = oracle.worst_decibels(expected, actual)
    if reached < least:
        return Answer(Verdict.WRONG, f"it says `{answer.detail}`, and what it wrote gives {reached:.1f} dB")
    return answer if case.mutant is None else Answer(Verdict.FAILED, f"repaired to {reached:.1f} dB")


def compare(case: Case) -> Answer:
    # PyTorch takes seconds to import, and most workers never need it.
    import lineage_tui

    from .make.modules import build

    module, x = build(case.healthy.family)
    try:
        comparison = lineage_tui.compare(module, case.graph, (x,))
    except RuntimeError as refusal:
        return Answer(Verdict.UNCHECKED, str(refusal))
    comparison.path.unlink()
    return Answer(Verdict.PASSED if comparison.first is None else Verdict.FAILED, comparison.headline)


def replay(case: Case) -> Answer:
    """The model's file is healthy, so the fault shows only if the record and its replay have the supplied weights."""
    supplied = recorded.changed_weights(case.healthy, case.mutant.model) if case.mutant else {}
    with tempfile.TemporaryDirectory() as folder:
        sound, own, replayed = (Path(folder, f"{name}.run") for name in ("sound", "own", "replayed"))
        recorded.record(sound, case.healthy, {})
        if not recorded.record(own, case.healthy, supplied):
            return case.program.ask("run", own, "--break", "nonfinite")
        answer, report = case.program.report("run", own, "--record", replayed)
        if answer.verdict is not Verdict.PASSED or report["findings"]:
            return Answer(Verdict.WRONG, f"the replay is not the program's run: {report.get('findings')}")
        return case.program.ask("diff", replayed, sound)


def can_be_supplied(mutant: Mutant) -> bool:
    is_of_weights = mutant.kind.area in (Area.WEIGHT, Area.NONFINITE)
    return is_of_weights and bool(recorded.changed_weights(mutant.healthy, mutant.model))


def within(*areas: Area) -> Callable[[Mutant], bool]:
    return lambda mutant: mutant.kind.area in areas


def can_be_repaired(healthy: Healthy) -> bool:
    is_quantised_copy = healthy.is_quantised and healthy.source is not None
    # ONNX's evaluator, which judges float16, does not know the runtime's fused operators.
    is_plain_float32 = healthy.is_float32 and healthy.tool != "optimised"
    return not healthy.is_decoder and (is_plain_float32 or is_quantised_copy)


def needs_repair(mutant: Mutant) -> bool:
    if mutant.healthy.is_quantised:
        kinds = ("weight times 1.5", "square weight transposed", "constant changed", "activation function changed")
        return mutant.kind.name in kinds
    return mutant.kind.area in (Area.OVERFLOW, Area.LATENT_OVERFLOW)


CHANGES_OUTPUTS = within(Area.WEIGHT, Area.NONFINITE, Area.GRAPH)

CHECKS = [
    Check("check", check, covers=lambda mutant: not mutant.loads or mutant.kind.area is Area.NONFINITE),
    Check("trace", trace, covers=within(Area.WEIGHT, Area.NONFINITE)),
    Check("diff", diff, covers=CHANGES_OUTPUTS),
    Check("--check-cache", check_cache, covers=within(Area.CACHE), takes=lambda healthy: healthy.is_decoder),
    Check("--emulate", emulate, covers=within(Area.OVERFLOW)),
    Check("bisect", bisect, covers=within(Area.OPTIMISER)),
    Check("repair", repair, covers=needs_repair, takes=can_be_repaired),
    Check("compare", compare, covers=CHANGES_OUTPUTS, takes=lambda healthy: healthy.has_module),
    Check("replay", replay, covers=can_be_supplied, takes=lambda healthy: not healthy.is_decoder),
]

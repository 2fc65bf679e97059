"""Made-up results that hold everything a report can show."""

import random

from msgspec.structs import replace

from ci_tools.model.case import Case
from ci_tools.model.changes import BaselineRecord, Change, LevelShift, PastRun, Series
from ci_tools.model.diagnosis import Diagnosis, LayerError, LayerErrors
from ci_tools.model.results import (
    Carried,
    CarriedCase,
    CaseResult,
    Comparison,
    Element,
    GoldenCheck,
    Kernel,
    Results,
    RunRecord,
    SpecRecord,
    Timing,
    ToolchainRecord,
    Versus,
)
from tests.support.rendered import HOSTILE

RUN = RunRecord("mi300x", ToolchainRecord(compiler="3.14.0 (abc)"), "c0ffee" * 6, seconds=81.5)
SPEC = SpecRecord(
    "/specs/attention_and_matmul_spec_punet_mi300x.mlir",
    "mi325x has no spec of its own",
    fallback=True,
    matched={"match_attention": 4},
    dead=("match_conv", "match_mmt"),
)


def case(name, outcome="pass", **fields):
    usual = {
        "stage": "compare",
        "reason": "1 result matches" if outcome == "pass" else f"why {name}",
        "sku": "mi300x",
        "repro": f"iree-ci run demo --only {name}",
        "commands": (f"iree-compile {name}.mlir -o model.vmfb", "iree-run-module --device=hip"),
        "metrics": {"dispatch_count": 12, "module_bytes": 48_000},
        "seconds": 0.1,
    }
    return CaseResult(name, outcome, **usual | fields)


def timed(name, base, head, verdict, **fields):
    noise = random.Random(name)
    before, after = (tuple(noise.gauss(it, it / 60) for _ in range(10)) for it in (base, head))
    summary = f"time_ms went from {base} to {head}"
    change = Change(
        "time_ms", verdict, base, head, summary, "interleaved", 0.04, 0.01, before, after
    )
    past = tuple(noise.gauss(base * (0.9 if run < 12 else 1), base / 90) for run in range(20))
    history = Series("time_ms", tuple(range(20)), past, (LevelShift(12, base * 0.9, base),))
    if verdict == "regressed":
        fields |= {"outcome": "fail", "cause": "regression", "reason": summary}
    transition = "newly failing" if verdict == "regressed" else None
    versus = Versus("pass", transition, changes=(change,), history=(history,))
    usual = {"stage": "benchmark", "metrics": {"time_ms": head}, "timing": Timing(after)}
    return case(name, versus=versus, **usual | fields)


def profiled(operation, configuration, time, outcome="pass"):
    name = f"profile/{operation}/{configuration}"
    details = {"profile.operation": operation, "profile.configuration": configuration}
    return case(
        name,
        outcome,
        metrics={"time_ms": time, "gflops": 900 / time, "gbytes_per_second": 30 / time},
        timing=Timing((time * 0.97, time, time * 1.05)),
        case=Case(name, (), details=details),
    )


def results_of(*cases, **fields):
    return Results(run=RUN, cases=cases, **fields)


def everything():
    heat = tuple(tuple(float(x >= 24 and y % 8 < 4) for x in range(32)) for y in range(32))
    worst = (Element((0, 3, 60), "4.5", "0.25"),)
    wrong = Comparison(
        0, False, "2x32x64xf16", "wrong", 4096, 512, 0.01, worst=worst, heat_map=heat
    )
    more = Change("dispatch_count", "regressed", 10, 12, "dispatch_count rose from 10 to 12")
    kernels = (Kernel("tidy", 64, 0, 30), Kernel("hungry", 256, 128, 90, 37, 65536, 148, 96))
    past = tuple(PastRun(f"{run:02}abcdef99", f"2026-03-{run + 1:02}") for run in range(20))
    return results_of(
        case("demo/fine", goldens=(GoldenCheck("dispatch_count", 12, 12, 12, True),)),
        case("demo/loose", warnings=("the tolerance is loose",)),
        case("demo/skipped", "skip", versus=Versus("pass", "newly skipped")),
        case("demo/known", "xfail"),
        case("demo/compiled", "unchecked"),
        case("demo/flaky", "flaky", attempts=2),
        case("demo/stale", "xpass"),
        *(case(f"demo/lost{i}", "error", reason="the GPU is gone", stage="run") for i in range(3)),
        timed("demo/slower", 1.2, 1.5, "regressed"),
        timed("demo/slowest", 10.0, 20.0, "regressed"),
        timed("demo/faster", 4.0, 3.0, "improved"),
        timed("demo/noisy", 2.0, 2.1, "inconclusive"),
        case(
            "demo/split",
            "fail",
            cause="regression",
            reason=more.summary,
            versus=Versus("pass", "newly failing", (more,)),
        ),
        case(
            "demo/wrong",
            "fail",
            comparisons=(wrong,),
            log="the tool's last words",
            versus=Versus("pass", "newly failing"),
        ),
        case("demo/tuned", sku="mi325x", spec=SPEC, kernels=kernels),
        case("demo/conv", sku="mi325x", spec=replace(SPEC, matched={"match_conv": 2})),
        profiled("matmul_512_f16", "default", 2.0),
        profiled("matmul_512_f16", "tile_128", 1.0),
        profiled("matmul_2048_f16", "default", 1.5),
        profiled("matmul_512_f16", "tile_broken", 0.1, "fail"),
        baselines=(BaselineRecord("mi300x", "history", past, removed=("demo/deleted",)),),
        carried=(
            Carried("gfx90a", "ab" * 20, "", 3.5 * 86400, (CarriedCase("demo/old", "pass"),)),
        ),
        problems=("shard 2/4 of mi300x is missing",),
        notices=("The baseline ran on another partition.",),
    )


def hostile():
    """Every text that a suite, a tool or a fork can choose."""

    def poisoned(text):
        change = Change(text, "notice", 1, 2, text)
        series = Series(text, (0, 0), (1, 2), (LevelShift(1, 1, 2),))
        errors = LayerErrors("pass", (LayerError(text, 1, is_first=True),))
        details = {"profile.operation": text, "profile.configuration": text}
        return case(
            text,
            "fail",
            **dict.fromkeys(("reason", "sku", "repro", "log", "device"), text),
            **dict.fromkeys(("commands", "warnings"), (text,)),
            metrics={text: 1},
            spec=SpecRecord(text, text, True, trail=(text,), matched={text: 1}, dead=("x" + text,)),
            kernels=(Kernel(text),),
            comparisons=(Comparison(0, False, text, text, worst=(Element((0,), text, text),)),),
            versus=Versus(changes=(change,), stopped_matchers=(text,), history=(series,)),
            case=Case(text, (), details=details),
            triage=Diagnosis((text,), (text,), text, errors, *[text] * 5, (text,)),
        )

    return Results(
        run=RunRecord(HOSTILE[0], ToolchainRecord(compiler=HOSTILE[0]), HOSTILE[0]),
        cases=tuple(map(poisoned, HOSTILE)),
        baselines=tuple(BaselineRecord(it, it, (PastRun(it, it),), (it,), (it,)) for it in HOSTILE),
        carried=tuple(Carried(it, it, it, None, (CarriedCase(it, "pass", it),)) for it in HOSTILE),
        problems=HOSTILE,
        notices=HOSTILE,
    )


def many(count, failing_every=20):
    def one(index):
        name = f"ops/group{index % 97}/case{index}"
        if index % failing_every == 0:
            return case(name, "fail", log="error: failed to legalize operation\n" * 20)
        return timed(name, 1.0, 1 + index / 1e7, "unchanged") if index % 10 == 1 else case(name)

    return results_of(*map(one, range(count)))

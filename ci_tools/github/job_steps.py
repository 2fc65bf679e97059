"""Works out each job's part of a plan: what it compiles, runs, triages or reports."""

import dataclasses
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec.structs import replace

from ci_tools.github.job_plan import BASELINE, JobPlan, PlannedJob, read_plan
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.options import Selection
from ci_tools.model.results import WORTH_TRIAGE, CaseResult
from ci_tools.model.results_file import TRIAGES, read_results
from ci_tools.regression.base_bundle import write_base_bundle
from ci_tools.regression.baseline_source import open_comparer
from ci_tools.regression.results_source import read_fetched
from ci_tools.reports.terminal import open_request
from ci_tools.run.bundle_format import Bundle, open_bundle
from ci_tools.run.bundling import bundle_selected
from ci_tools.run.config import Config
from ci_tools.run.request import Request
from ci_tools.run.weights import is_upload_asked_for, names_weights
from ci_tools.toolchain.github_api.artifacts import unpack_artifact
from ci_tools.toolchain.github_api.client import GitHub
from ci_tools.util import limits
from ci_tools.util.environment import passed_by_name
from ci_tools.util.errors import CiError, UsageError
from ci_tools.util.secrets import is_secret

_HEAD_BUNDLE, _BASE_BUNDLE = "cases.bundle", "base.bundle"


def compile_job(name: str, plan: Path, bundles: Path, checkout: str | None) -> int:
    planned = read_plan(plan)
    job = planned.job(name)
    request = _request_of(job, planned, checkout)
    request = dataclasses.replace(request, options=replace(request.options, compile_only=True))
    for stale in (_HEAD_BUNDLE, _BASE_BUNDLE):
        (bundles / stale).unlink(missing_ok=True)
    with_weights = is_upload_asked_for()
    with open_request(request) as (config, terminal):
        results = bundle_selected(
            request, config, bundles / _HEAD_BUNDLE, with_weights=with_weights
        )
        try:
            if not results.run.interrupted and (
                comparer := open_comparer(request.baseline_options, config)
            ):
                head = open_bundle(bundles / _HEAD_BUNDLE, config.cache)
                kept = _kept_bundles(job, planned, plan, config)
                path = bundles / _BASE_BUNDLE
                write_base_bundle(head, comparer, kept, config, path, with_weights=with_weights)
        except CiError as error:  # the GPU job still runs head, and says what it could not compare
            terminal.notice(f"the base is not bundled: {error}")
        terminal.conclude(results, bundles / _HEAD_BUNDLE, "Bundle")
    return results.exit_code()


def request_to_run(name: str, plan: Path, bundles: Path | None, checkout: str | None) -> Request:
    planned = read_plan(plan)
    job = planned.job(name)
    request = _request_of(job, planned, checkout)
    if job.mode == "bundle":
        if not bundles:
            raise UsageError(f"{name} runs what `iree-ci job compile` has made. Add --bundles.")
        request = _from_bundles(request, bundles)
    return request


def request_to_triage(name: str, plan: Path, part: Path) -> Request | None:
    """Select the quickest new failure, or say why there is nothing to triage."""
    planned = read_plan(plan)
    request = _request_of(planned.job(name), planned, None)
    new = [case for case in read_results(part).cases if _is_new_fault(case)]
    public = [
        case
        for case in new
        if is_upload_asked_for() or not (case.case and names_weights(case.case))
    ]
    if not public:
        why = "a reproducer would hold weights. Set upload-weights to allow that"
        click.echo(f"Nothing is triaged: {why if new else 'no compile or result is newly wrong'}.")
        return None
    quickest = min(public, key=lambda case: case.seconds)
    return dataclasses.replace(request, selection=Selection(only=(quickest.id,)))


def request_to_report(plan: Path) -> tuple[Request, tuple[str, ...]]:
    """Return the request for the merged report, and the SKUs that it must hold."""
    planned = read_plan(plan)
    request = planned.request
    request = dataclasses.replace(request, options=replace(request.options, simulate=False))
    return request, tuple(dict.fromkeys(job.sku for job in planned.jobs))


def gather_reproducers(parts: Path, merged: Path) -> None:
    for record in parts.glob(f"**/{TRIAGES}/*/triage.json"):
        shutil.copytree(record.parent, merged / TRIAGES / record.parent.name, dirs_exist_ok=True)


def _is_new_fault(case: CaseResult) -> bool:
    is_old = case.versus and case.versus.base_outcome and case.versus.transition != "newly failing"
    return case.outcome == "fail" and case.cause in WORTH_TRIAGE and not is_old


def _request_of(job: PlannedJob, plan: JobPlan, base_checkout: str | None) -> Request:
    asked = plan.request
    for name in passed_by_name(asked.options.env):
        if name not in os.environ and not is_secret(name):  # a job may need no token
            problem = f"--env {name} is not set in this job, and the plan does not hold its value"
            raise UsageError(f"{problem}. Set it on every runner, or write {name}=VALUE.")
    index, count = map(int, job.shard.split("/"))
    is_simulated = job.mode == "simulate"
    comparing = replace(asked.baseline_options, base_checkout=base_checkout)
    compares = comparing.baseline and not plan.is_baseline_a_history
    return dataclasses.replace(
        asked,
        selection=replace(asked.selection, shard=(index, count)),
        options=replace(
            asked.options,
            sku=job.sku,
            compile_only=job.mode == "compile-only",
            simulate=is_simulated,
            simulator=asked.options.simulator if is_simulated else None,
            check_races=asked.options.check_races and is_simulated,
        ),
        baseline_options=comparing if compares else BaselineOptions(),
        job_summary_path=None,  # the report writes it, for all jobs
    )


def _from_bundles(request: Request, folder: Path) -> Request:
    """Return the request that runs the folder's bundles, less the options compiled into them."""
    comparing = request.baseline_options
    if comparing.baseline and (folder / _BASE_BUNDLE).exists():
        comparing = replace(comparing, base_bundle=str(folder / _BASE_BUNDLE))
    options = replace(
        request.options,
        bundle=str(folder / _HEAD_BUNDLE),
        compile_flag=(),
        spec=None,
        no_spec=False,
    )
    return dataclasses.replace(
        request, suites=(), selection=Selection(), options=options, baseline_options=comparing
    )


def _kept_bundles(job: PlannedJob, plan: JobPlan, folder: Path, config: Config) -> Iterator[Bundle]:
    """Download the bundles that the baseline's run made for this SKU, the likeliest first."""
    if not (fetched := read_fetched(folder / BASELINE)):
        return
    prefix, own = plan.bundle_artifact(f"{job.sku}-"), plan.bundle_artifact(job.name)
    for artifact in sorted(fetched.artifacts, key=lambda artifact: artifact.name != own):
        if not artifact.name.startswith(prefix):
            continue
        with config.cache.scratch() as scratch:
            try:
                github = GitHub.from_environment(fetched.repository)
                unpack_artifact(github, artifact, scratch, config.cache, limits.BUNDLE_BYTES)
                bundle = open_bundle(scratch / _HEAD_BUNDLE, config.cache)
            except CiError as error:
                config.listener.notice(f"the base's {artifact.name} cannot be used: {error}")
                continue
        yield bundle

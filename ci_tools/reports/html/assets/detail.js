// Everything about one case, drawn when its row is opened.

const KERNELS_IN_VIEW = 10;
const STAGE_LABELS = { fail: "failed at", xfail: "failed at", xpass: "expected to fail at" };

function caseDetail(row) {
  const detail = report.details[row.index];
  if (!detail)
    return h(
      "p.muted",
      "This page has room for the details of the worst cases only. See results.json.",
    );
  const changes = detail.versus?.changes ?? [];
  const stopped = detail.versus?.stopped_matchers;
  return h(
    "div.detail",
    h("p.reason", badge(row.outcome, row.title ?? row.outcome), " ", detail.reason),
    factLines(detail.facts ?? []),
    detail.versus && factLines([["On the base", detail.versus.base_outcome ?? "no such case"]]),
    detail.triage && triagePanels(detail.triage),
    detail.log && h("pre.log", { tabindex: 0, "aria-label": "Log" }, detail.log),
    (detail.warnings ?? []).map((warning) => callout("warning", warning)),
    stopped && callout("warning", `These matchers stopped firing: ${stopped.join(", ")}`),
    (detail.changes ?? []).map(([verdict, summary]) => h("p", badge(verdict), " ", summary)),
    dispatchChanges(detail.versus?.dispatches, row.verdict === "improved"),
    detail.kept?.map(keptTensor),
    detail.repro && command(detail.fromCheckout ?? detail.repro),
    h(
      "div.panels",
      (detail.comparisons ?? []).filter((result) => !result.passed).map(comparisonPanel),
      samplesPanel(
        detail,
        changes.find((change) => change.metric === "time_ms"),
      ),
      historyPanels(row, detail, changes),
      detail.goldens && section("Goldens", goldensTable(detail.goldens)),
      detail.spec?.file && section("Tuning spec", specPanel(detail.spec)),
      section("Measurements", measurements(row, detail)),
    ),
    detail.work && workPanel(detail.work),
    detail.dispatch_checks && dispatchChecks(detail.dispatch_checks),
    detail.kernels && caseKernels(detail.kernels),
    detail.fromCheckout &&
      h(
        "details",
        h("summary", "With the paths of the machine that ran it"),
        command(detail.repro),
      ),
    detail.commands &&
      h("details", h("summary", "With IREE's tools alone"), command(detail.commands.join("\n"))),
    h("p", caseLink(row, "Link to this case")),
  );
}

const callout = (kind, text) => h("p.callout", { "data-kind": kind }, text);

// A link to a file beside the page. A path that could lead anywhere else stays text.
function fileLink(path, text = path) {
  const folders = path.split("/");
  const isBeside = !report.parts.length && !folders.some((name) => ["", ".."].includes(name));
  return isBeside
    ? h("a", { href: folders.map(encodeURIComponent).join("/") }, text)
    : h("code", path);
}

// Links to a tensor that the case gave, or names the run whose results hold it.
function keptTensor({ type, path, run: id }) {
  const run = report.parts.find((part) => part.id === id);
  const job = run ? `the run on ${runName(run)}, started ${moment(run.started)}` : "its own job";
  const isElsewhere = report.parts.length > 0 && path.startsWith("kept-outputs/");
  const lead = h("span.muted", `The ${type} that it gave: `);
  return h("p", lead, fileLink(path), isElsewhere && `, in the results of ${job}`);
}

function caseKernels(kernels) {
  const worstFirst = [...kernels].sort((a, b) => b.spills - a.spills || b.vgprs - a.vgprs);
  const spilling = kernels.filter((kernel) => kernel.spills).length;
  const columns = kernelColumns((kernel) => kernel, kernels);
  return section(
    `${counted(kernels.length, "kernel")}, ${spilling ? whole(spilling) : "none"} with spills`,
    dataTable(columns, worstFirst, { size: KERNELS_IN_VIEW }),
  );
}

function comparisonPanel(comparison) {
  const columns = [
    textColumn("Worst at", (element) => `[${element.index.join(", ")}]`),
    textColumn("Actual", (element) => element.actual),
    textColumn("Expected", (element) => element.expected),
  ];
  const hasError = comparison.elements > (comparison.non_finite ?? 0);
  const numbers = facts([
    ...(comparison.measures ?? []).map((measure) => [
      measure.name,
      `${Number(measure.value.toPrecision(7))}, ${measure.passed ? "within" : "beyond"} its limit of ${measure.limit}`,
    ]),
    [
      "Wrong",
      comparison.wrong > 0 && `${whole(comparison.wrong)} of ${whole(comparison.elements)}`,
    ],
    ["NaNs", comparison.nans],
    [
      comparison.non_finite ? "Largest finite error" : "Largest error",
      hasError && amount(comparison.max_error ?? 0),
    ],
    ["Mean error", hasError && amount(comparison.mean_error ?? 0)],
    ["Tolerance", `atol ${amount(comparison.atol ?? 0)}, rtol ${amount(comparison.rtol ?? 0)}`],
    ["Computed bound", comparison.bound > 0 && `up to ${amount(comparison.bound)}`],
    ["Would need", comparison.needed_atol && `atol ${amount(comparison.needed_atol)}`],
  ]);
  const where = comparison.heat_map
    ? comparison.elements > 1 && heatMap(comparison)
    : h("p", comparison.summary);
  const worst = comparison.worst && dataTable(columns, comparison.worst);
  return section(
    `${comparison.name ?? `Result ${comparison.output}`}: ${comparison.type}`,
    h("div.beside", where, h("div", numbers, worst)),
  );
}

// The bars stand at the very times that the verdict's sentence gives.
function samplesPanel(detail, change) {
  const earlier = detail.versus?.history?.find((series) => series.metric === "time_ms")?.values;
  const isOfRuns = change?.method === "history" && earlier;
  const head = change?.head_samples ?? detail.samples ?? [];
  const sides = [
    { name: "base", samples: isOfRuns || change?.base_samples, level: change?.base },
    { name: "head", samples: head, level: change?.head ?? median(head) },
  ].filter(({ samples }) => samples?.length);
  const isPaired =
    change?.method === "interleaved" && sides[0]?.samples.length === sides[1]?.samples.length;
  const notes = [
    isOfRuns ? "Each base dot is an earlier run." : "Each dot is one round of timing.",
    isPaired
      ? "A line joins two that took turns. The gap between the bars is the typical gap within a pair."
      : isOfRuns
        ? "The bars are the level of the latest runs, and this run's median."
        : "The bar is the median.",
    change?.detectable && `A slowdown of ${percent(change.detectable)} could have been seen.`,
  ];
  return (
    sides.length > 0 &&
    section(
      sides.length > 1 ? "Base against head" : "Timing samples",
      samplesChart(sides, isPaired),
      isPaired && pairsChart(change),
      h("p.muted", present(notes).join(" ")),
    )
  );
}

function historyPanels(row, detail, changes) {
  const runs = report.baselines.find((base) => base.sku === row.sku)?.runs ?? [];
  return (detail.versus?.history ?? []).map((series) => {
    const head = detail.metrics?.[series.metric];
    const verdict = changes.find((change) => change.metric === series.metric)?.verdict;
    const moves = series.values.length > 1 && series.values.some((value) => value !== head);
    return (
      moves && section(`History of ${series.metric}`, historyChart(series, runs, head, verdict))
    );
  });
}

function goldensTable(goldens) {
  const column = (title, field) =>
    numberColumn(
      title,
      (golden) => golden[field],
      (value, golden) => metricAmount(golden.metric, value),
    );
  const metric = textColumn(
    "Metric",
    (golden) => golden.metric,
    (golden) => [badge(golden.passed ? "pass" : "fail"), " ", golden.metric],
  );
  return dataTable(
    [metric, column("Measured", "measured"), column("Golden", "golden"), column("Limit", "limit")],
    goldens,
  );
}

function measurements(row, detail) {
  const { location } = detail;
  return facts([
    ...(detail.measurements ?? []),
    ...(detail.comparisons ?? [])
      .filter((result) => result.passed)
      .map((result) => [`result ${result.output}`, `${result.type} ${result.summary}`]),
    ["took", duration(row.seconds * 1000) + (detail.cached ? ", with modules from the cache" : "")],
    [STAGE_LABELS[row.outcome] ?? "last stage", row.stage],
    ["device", detail.device],
    ["spec", detail.spec && !detail.spec.file && `untuned (${detail.spec.why})`],
    ["source", location && present([location.file, location.line]).join(":")],
  ]);
}

function specPanel(spec, coverage) {
  const fired = Object.entries(spec.matched);
  const most = largest(fired.map(([, count]) => count));
  const matchers = [
    ...fired.map(([name, count]) => [
      h("code.name", breakable(name)),
      bar(count / most, "pass"),
      h("span", whole(count)),
    ]),
    ...spec.dead.map((name) => [
      h("code.name.muted", breakable(name)),
      bar(0),
      h("span.muted", "never fired"),
    ]),
  ];
  const name = h("code", { title: spec.file }, spec.file ? fileName(spec.file) : "untuned");
  return [
    h("p", name, " ", spec.fallback && badge("fallback spec")),
    h("p.muted", spec.why),
    coverage && h("p", "It covers ", h("strong", coverage), "."),
    matchers.length > 0 && [
      h("p", `${fired.length} of ${counted(matchers.length, "matcher")} fired.`),
      h("div.bars", matchers),
    ],
    spec.trail.length > 0 &&
      h("details", h("summary", "How it was chosen"), h("pre", spec.trail.join("\n"))),
  ];
}

function kernelColumns(kernelOf, items) {
  const column = (title, field, format) =>
    numberColumn(title, (item) => kernelOf(item)[field], format);
  const most = largest([1, ...items.map((item) => kernelOf(item).vgprs)]);
  const alarming = (format) => (value) => (value ? badge("fail", format(value)) : "0");
  return [
    textColumn(
      "Kernel",
      (item) => kernelOf(item).name,
      (item) => h("code.name", breakable(kernelOf(item).name)),
    ),
    column("VGPRs", "vgprs", (value) => [whole(value), " ", bar(value / most)]),
    column("AGPRs", "agprs"),
    column("SGPRs", "sgprs"),
    column("Spills", "spills", alarming(whole)),
    column("LDS", "lds_bytes", bytes),
    column("Scratch", "scratch_bytes", alarming(bytes)),
    column("Matrix instructions", "matrix_instructions"),
  ];
}

// The views beside the table of cases.

const onChosenSku = (items) => items.filter(({ sku }) => isOnChosenSku(sku));
const skuOf = (run) => (run.simulated ? `${run.sku}-simulated` : run.sku);
const runName = (run) =>
  skuOf(run) + (run.selection.shard ? `, shard ${run.selection.shard.join("/")}` : "");

const linkColumn = (rowOf) =>
  textColumn(
    "Case",
    (item) => rowOf(item).id,
    (item) => caseLink(rowOf(item)),
  );

const nameColumn = textColumn(
  "Case",
  (item) => item.id,
  (item) => h("span.name", breakable(item.id)),
);

function changesView(address) {
  const timed = rowsOnChosenSku()
    .filter((row) => row.delta != null && !row.upgrade)
    .sort((a, b) => b.delta - a.delta);
  const most = largest([0.1, ...timed.map((row) => Math.abs(row.delta))]);
  const columns = present([
    linkColumn((row) => row),
    skuColumn((row) => row),
    numberColumn("Time", (row) => row.time, duration),
    numberColumn(
      "Change",
      (row) => row.delta,
      (delta, row) => [deltaCell(delta, row), " ", signedBar(delta / most, row.verdict)],
    ),
    textColumn(
      "Verdict",
      (row) => row.verdict,
      (row) => badge(row.verdict),
    ),
  ]);
  const removed = onChosenSku(report.baselines).flatMap(({ sku, removed = [] }) =>
    removed.map((id) => ({ sku, id })),
  );
  const table = dataTable(columns, timed, sortInAddress("changes", address));
  const skus = textColumn("SKU", ({ sku }) => sku);
  return [
    timed.length > 0 && section("Time against the baseline", table),
    removed.length > 0 && section("Removed cases", dataTable([nameColumn, skus], removed)),
  ];
}

function specsView() {
  const covered = numberColumn(
    "Work covered",
    (row) => row.coverage,
    (share) => (share ? [portion(share), " ", bar(share, "pass")] : badge("warning", "none")),
  );
  function card(sku, use) {
    const cases = use.rows.map((index) => rows[index]);
    cases.sort((a, b) => (a.coverage ?? 1) - (b.coverage ?? 1));
    const columns = present([linkColumn((row) => row), use.coverage && covered]);
    return section(
      `${sku}: ${counted(cases.length, "case")}`,
      specPanel(use.spec, use.coverage),
      dataTable(columns, cases, { size: KERNELS_IN_VIEW }),
    );
  }
  const skus = onChosenSku(report.skus);
  return h(
    "div.panels",
    skus.map(({ sku, specs }) => specs.map((use) => card(sku, use))),
  );
}

function kernelsView(address) {
  const rowOf = ([index]) => rows[index];
  const columns = present([
    linkColumn(rowOf),
    skuColumn(rowOf),
    kernelColumns(([, kernel]) => kernel, report.kernels),
  ]);
  const cut = report.kernelCount > report.kernels.length;
  const note = `The ${whole(report.kernels.length)} of ${whole(report.kernelCount)} kernels with the most spills and registers.`;
  const kernels = report.kernels.filter((pair) => isOnChosenSku(rowOf(pair).sku));
  return [
    cut && h("p.muted", note),
    dataTable(columns, kernels, sortInAddress("kernels", address)),
  ];
}

function variantsView() {
  return onChosenSku(report.variants).map(({ sku, group, names, titles, rows: variants }) => {
    const columns = [...names, ...titles].map((title, at) =>
      textColumn(title, (cells) => cells[at]),
    );
    const cells = variants.map((variant) => variant.flat());
    return section(`${group} on ${sku}`, dataTable(columns, cells));
  });
}

function carriedView() {
  const columns = [
    nameColumn,
    textColumn("Last outcome", (old) => `was ${old.outcome}`),
    numberColumn("Time", (old) => old.metrics?.time_ms, duration),
    textColumn("Reason", (old) => old.reason),
  ];
  return report.carried.map(({ sku, label, cases }) =>
    section(`${sku} ${label}`, dataTable(columns, cases)),
  );
}

function runPanel(run) {
  const baseline = report.baselines.find(({ sku }) => sku === skuOf(run));
  const settings = (object) =>
    Object.entries(object)
      .map(
        ([name, value]) => `${name}=${typeof value === "object" ? JSON.stringify(value) : value}`,
      )
      .join("\n");
  return section(
    runName(run),
    facts([
      ["Commit", run.commit],
      ["Started", run.started],
      ["Took", duration(run.seconds * 1000)],
      ["Toolchain", run.toolchain.origin],
      ["Compiler", run.toolchain.compiler],
      ["Runtime", run.toolchain.runtime],
      [
        "Host",
        present([
          run.host.name,
          run.host.cpu,
          run.host.cores ? counted(run.host.cores, "core") : null,
          run.host.system,
        ]).join(", "),
      ],
      [
        "Devices",
        run.devices.map((gpu) => present([gpu.name, gpu.arch, gpu.partition]).join(" ")).join("\n"),
      ],
      [
        "Baseline",
        baseline && `${baseline.source} (${counted(baseline.runs?.length ?? 0, "run")})`,
      ],
      ["Selection", settings(run.selection)],
      ["Options", settings(run.options)],
      ["Environment", settings(run.environment)],
      ["iree-ci", run.version],
    ]),
  );
}

function runView() {
  const panels = h("div.panels");
  const runs = report.parts.filter((run) => isOnChosenSku(skuOf(run)));
  return [panels, paged(runs.length ? runs : [report.run], panels, runPanel, 24)];
}

// The view of `iree-ci profile`: each operation's configurations, against the compiler's default.

const PROFILE_METRICS = new Map([
  ["gflops", "GFLOP/s"],
  ["time_ms", "Time"],
  ["gbytes_per_second", "GB/s"],
]);

// A time counts only if the dispatch gave the right answer, so a wrong one is never the best.
const isSound = (point) =>
  point.time_ms != null &&
  (!RED.includes(rows[point.row].outcome) || rows[point.row].stage === "benchmark");
const fastestFirst = (points) =>
  [...points].sort(
    (a, b) => isSound(b) - isSound(a) || a.time_ms - b.time_ms || isTwin(a) - isTwin(b),
  );

const isDefault = (point) => point.isDefault;
const isTwin = (point) => point.twin != null;
const pointOfRow = new Map(report.profile.map((point) => [point.row, point]));

function markOf(point) {
  const twin = pointOfRow.get(point.twin);
  if (isDefault(point)) return badge("default", "compiler's choice");
  if (twin && isDefault(twin)) return badge("default", "the default's binary");
  return twin && h("span.muted", "(the binary of ", breakable(twin.configuration), ")");
}

// How many times as fast as its operation's default a configuration is, where both have a time.
const speedup = (point) => (point.default ? point.default.time_ms / point.time_ms : null);
const times = (ratio) => `${ratio.toFixed(2)}×`;

function winnerSentence(group) {
  const [best] = group;
  if (!isSound(best)) return "No configuration gave a right answer and a time.";
  if (isDefault(best)) return "The default is the fastest.";
  const name = h("strong", breakable(best.configuration));
  if (!best.default) {
    const why = group.some(isDefault) ? "has no time that counts" : "was not tried";
    return [name, ` is the fastest. The default ${why}.`];
  }
  const overlap = largest(best.samples) >= smallest(best.default.samples);
  const doubt = overlap ? ", but their samples overlap" : "";
  return [name, ` is ${speedup(best).toFixed(2)} times as fast as the default${doubt}.`];
}

function profileBars(title, points, metric, nameOf, best) {
  const drawn = (point) => isSound(point) && point[metric] != null;
  const spread = (point) =>
    point.samples.map((ms) => (metric === "time_ms" ? ms : (point[metric] * point.time_ms) / ms));
  const most = largest(points.filter(drawn).flatMap((point) => [point[metric], ...spread(point)]));
  const holder = h("div.bars");
  const more = paged(points, holder, (point) => {
    const row = rows[point.row];
    const name = h("span", caseLink(row, nameOf(point)), " ", markOf(point));
    if (!drawn(point))
      return [name, h("span.note", { title: row.note }, row.note), badge(row.outcome)];
    const range = point.samples.length > 1 && [
      smallest(spread(point)) / most,
      largest(spread(point)) / most,
    ];
    const value = [
      metricAmount(metric, point[metric]),
      point.default &&
        h("span.ratio", { title: "Speed against the default" }, times(speedup(point))),
      row.outcome !== "pass" && [" ", badge(row.outcome)],
    ];
    return [
      name,
      bar(point[metric] / most, !best || point === best ? "best" : null, range),
      h("span", value),
    ];
  });
  return section(title, best && h("p", winnerSentence(points)), holder, more);
}

function skuProfile(sku, points, metric) {
  const byOperation = Map.groupBy(points, (point) => point.operation);
  const operations = [...byOperation.values()].map(fastestFirst);
  for (const group of operations) {
    const usual = group.find((point) => isDefault(point) && isSound(point) && point.time_ms > 0);
    for (const point of group) point.default = group.length > 1 && usual;
  }
  const placed = points.filter(
    (point) => isSound(point) && point.gflops > 0 && point.gbytes_per_second > 0,
  );
  const compared = operations.filter((group) => group.length > 1);
  const bests = operations.map(([best]) => best);
  const panels = h(
    "div.panels",
    (bests.length > 1 || !compared.length) &&
      profileBars(`Each operation's best on ${sku}`, bests, metric, (point) => point.operation),
    bests.length > 1 &&
      placed.length > 1 &&
      section("GFLOP/s against arithmetic intensity", intensityChart(placed)),
  );
  const panelOf = (group) =>
    profileBars(
      `${group[0].operation} on ${sku}`,
      group,
      metric,
      (point) => point.configuration,
      group[0],
    );
  return [panels, paged(compared, panels, panelOf, 24)];
}

function profileView(address) {
  const bySku = [...Map.groupBy(report.profile, (point) => rows[point.row].sku)].filter(([sku]) =>
    isOnChosenSku(sku),
  );
  const metrics = [...PROFILE_METRICS].filter(([name]) =>
    report.profile.some((point) => point[name] != null),
  );
  const body = h("div");
  const draw = (metric) =>
    body.replaceChildren(...bySku.flatMap(([sku, points]) => skuProfile(sku, points, metric)));
  const [chosen] = metrics.find(([name]) => name === address.get("metric")) ??
    metrics[0] ?? ["time_ms"];
  draw(chosen);
  const onchange = (metric) => (writeAddress("profile", [["metric", metric]]), draw(metric));
  const menu = choice("Metric", metrics, onchange, chosen);
  const note =
    "Fastest first. A whisker spans the samples, and × is the speed against the default.";
  return [metrics.length > 0 && h("div.controls", menu, h("span.muted", note)), body];
}

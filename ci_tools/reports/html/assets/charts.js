// Charts, drawn as SVG. Their colours come from the style sheet, so they follow the theme.

// Narrower on a phone, where scaling the wide chart down would make its labels too small to read.
const CHART_WIDTH = innerWidth < 600 ? 330 : 520;

// Maps values onto pixels, with a margin, and offers round numbers to label.
function scale(values, from, to) {
  let [low, high] = [smallest(values), largest(values)];
  const margin = (high - low || Math.abs(high) || 1) * 0.08;
  [low, high] = [low - margin, high + margin];
  const rough = (high - low) / (Math.abs(to - from) < 300 ? 3 : 5);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const ticks = [0, 1, 2, 3, 4, 5].map((index) => (Math.ceil(low / step) + index) * step);
  const place = (value) => from + ((value - low) / (high - low)) * (to - from);
  return Object.assign(place, { ticks: ticks.filter((tick) => tick <= high) });
}

function logScale(values, from, to) {
  const low = Math.floor(Math.log10(smallest(values)));
  const high = Math.floor(Math.log10(largest(values))) + 1;
  const place = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  return Object.assign(place, {
    ticks: Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i)),
  });
}

const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
const label = (x, y, anchor, text, kind) =>
  svg("text", { class: kind, x, y, "text-anchor": anchor }, text);
const dot = (kind, cx, cy, tip) =>
  svg("circle", { class: kind, cx, cy, r: 3.5 }, svg("title", {}, tip));

function chart(kind, description, height, ...marks) {
  const attributes = { class: `chart ${kind}`, viewBox: `0 0 ${CHART_WIDTH} ${height}` };
  return svg("svg", { ...attributes, role: "img", "aria-label": description }, marks);
}

// Ticks too close for their labels to differ are given as distances from the first.
function tickLabels(ticks, format) {
  const labels = ticks.map((tick) => format(tick));
  if (new Set(labels).size === labels.length) return labels;
  return ticks.map((tick, index) => (index ? `+${format(tick - ticks[0])}` : labels[0]));
}

function xAxis(x, bottom, format) {
  return tickLabels(x.ticks, format).map((text, index) => {
    const at = x(x.ticks[index]);
    return [line("grid", at, 4, at, bottom), label(at, bottom + 15, "middle", text)];
  });
}

function yAxis(y, left, format) {
  return tickLabels(y.ticks, format).map((text, index) => {
    const at = y(y.ticks[index]);
    return [line("grid", left, at, CHART_WIDTH - 10, at), label(left - 6, at + 4, "end", text)];
  });
}

// `sides` is {name, samples, level} for base and head. `isPaired` joins those that took turns.
function samplesChart(sides, isPaired) {
  const values = sides.flatMap(({ samples, level }) => [...samples, level]);
  const x = scale(values, 44, CHART_WIDTH - 28);
  const y = (side) => side * 56 + 34;
  const bottom = y(sides.length - 1) + 34;
  const pairs =
    isPaired &&
    sides[0].samples.map((ms, i) => line("pair", x(ms), y(0), x(sides[1].samples[i]), y(1)));
  const strips = sides.map(({ name, samples, level }, side) => {
    const scatter = (i) => (isPaired ? 0 : (((i * 3) % 7) - 3) * 3);
    return [
      label(0, y(side) + 4, "start", name),
      line(`level ${name}`, x(level), y(side) - 14, x(level), y(side) + 14),
      label(x(level), y(side) + (side ? 27 : -19), "middle", duration(level), "figure"),
      samples.map((ms, i) => dot(name, x(ms), y(side) + scatter(i), duration(ms))),
    ];
  });
  const axis = xAxis(x, bottom, duration);
  return chart("samples", "Timing samples", bottom + 22, axis, pairs, strips);
}

// Head against base in each pair, in the order that they ran: what the verdict rests on.
function pairsChart(change) {
  const shares = change.head_samples.map((ms, i) => ms / change.base_samples[i] - 1);
  const overall = change.head / change.base - 1;
  const [left, right] = [52, CHART_WIDTH - 10];
  const x = (index) => left + ((index + 0.5) / shares.length) * (right - left);
  const y = scale([...shares, overall, 0], 110, 6);
  const kind = `head ${change.verdict}`;
  return chart(
    "pairs",
    "Head against base in each pair",
    130,
    yAxis(y, left, (share) => `${amount(share * 100)}%`),
    line("zero", left, y(0), right, y(0)),
    line(`level ${kind}`, left, y(overall), right, y(overall)),
    shares.map((share, i) => dot(kind, x(i), y(share), `pair ${i + 1}: ${percent(share)}`)),
    label(left, 126, "start", `Each pair, in order. The line is ${percent(overall)}.`),
  );
}

function historyChart(series, runs, head, verdict) {
  const format = (value) => metricAmount(series.metric, value);
  const [left, right, count] = [76, CHART_WIDTH - 20, series.values.length];
  const x = (index) => left + 8 + (index / count) * (right - left - 8);
  const y = scale([...series.values, head], 140, 6);
  const runAt = (index) => runs[series.runs[index]] ?? {};
  const nameOf = (run) => present([shortCommit(run.commit), run.started?.slice(0, 10)]).join(" ");
  const steps = (series.steps ?? []).map((step) => {
    const at = x(step.index - 0.5);
    const text = `${step.before ? percent(step.after / step.before - 1) : "step"} at ${shortCommit(runAt(step.index).commit) ?? "?"}`;
    const onRight = at > CHART_WIDTH / 2;
    return [
      line("step", at, 4, at, 140),
      label(at + (onRight ? -5 : 5), 14, onRight ? "end" : "start", text),
    ];
  });
  return chart(
    "history",
    `History of ${series.metric}`,
    164,
    yAxis(y, left, format),
    svg("polyline", {
      points: series.values.map((value, index) => `${x(index)},${y(value)}`).join(" "),
    }),
    steps,
    series.values.map((value, index) =>
      dot("base", x(index), y(value), `${format(value)} ${nameOf(runAt(index))}`),
    ),
    head != null && dot(`head ${verdict ?? ""}`, x(count), y(head), `${format(head)} in this run`),
    label(left, 158, "start", nameOf(runAt(0))),
    label(right + 8, 158, "end", "this run"),
  );
}

// Throughput against operations per byte: memory bounds the left, and arithmetic the right.
function intensityChart(points) {
  const intensity = (point) => point.gflops / point.gbytes_per_second;
  const x = logScale(points.map(intensity), 70, CHART_WIDTH - 24);
  const y = logScale(
    points.map((point) => point.gflops),
    200,
    10,
  );
  const dots = points.map((point) =>
    dot(
      "head",
      x(intensity(point)),
      y(point.gflops),
      `${point.operation} ${point.configuration}: ${amount(point.gflops)} GFLOP/s`,
    ),
  );
  const axes = [
    xAxis(x, 200, amount),
    yAxis(y, 70, amount),
    label(CHART_WIDTH / 2 + 30, 234, "middle", "FLOP per byte"),
  ];
  return chart("intensity", "GFLOP/s against FLOP per byte", 240, axes, dots);
}

const width = (share) => `${Math.max(0, Math.min(1, share)) * 100}%`;

// `range` is the lowest and the highest sample, as shares too.
function bar(share, kind, range) {
  const whisker =
    range && h("b", { style: { left: width(range[0]), width: width(range[1] - range[0]) } });
  return h("span.bar", h("i", { "data-kind": kind, style: { width: width(share) } }), whisker);
}

// Grows left or right from the middle, for a share from -1 to 1.
function signedBar(share, kind) {
  const style = { left: width(0.5 + Math.min(share, 0) / 2), width: width(Math.abs(share) / 2) };
  return h("span.bar.signed", h("i", { "data-kind": kind, style }));
}

function outcomeBar(counts) {
  const parts = report.outcomes.filter((outcome) => counts[outcome]);
  return h(
    "div.stack",
    parts.map((outcome) => h("i", { "data-kind": outcome, style: { flexGrow: counts[outcome] } })),
  );
}

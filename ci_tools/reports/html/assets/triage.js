// What `triage` found: the culprit, the IR on either side of it, and the error layer by layer.

const COMPARED = {
  pass: "Each operation's result after the pass, against that before it.",
  types: "Each operation's result in the program's own types, against that in wide ones.",
  device: "Each dispatch's result on the device, against the NumPy evaluator's.",
  import: "Each operation's result as IREE imports it, against the trusted side's.",
};
const LEAST_ERROR = 1e-9; // a smaller one is drawn as none

function triageTitle(index) {
  const { diff, errors } = report.details[index]?.triage ?? {};
  const parts = present([diff && "the IR before and after", errors && "the error layer by layer"]);
  return `See ${parts.join(", and ") || "the triage"}`;
}

const irBlock = (name, ...text) => h("pre.ir", { tabindex: 0, "aria-label": name }, text);

function triagePanels(triage) {
  const { findings, ruled_out: ruledOut = [], culprit, errors, diff, before, after } = triage;
  const links = (triage.files ?? []).map((name) => fileLink(`${triage.folder}/${name}`, name));
  const changed = (text) =>
    h("span", { "data-kind": { "-": "bad", "+": "good" }[text[0]] }, text, "\n");
  const side = (when, text) => text && section(`${when} the pass`, irBlock(when, text));
  return [
    h(
      "div.panels",
      section(
        culprit ? ["The culprit: ", breakable(culprit)] : "What triage found",
        findings.map((text) => h("p", text)),
        h(
          "p",
          links.map((link) => [link, " "]),
        ),
        ruledOut.length > 0 &&
          h(
            "details",
            h("summary", "What was ruled out"),
            ruledOut.map((text) => h("p", text)),
          ),
      ),
      errors && layersPanel(errors),
    ),
    diff && section("What the pass changes", irBlock("Diff", diff.split("\n").map(changed))),
    before && after && h("div.panels", side("Before", before), side("After", after)),
    triage.reproducer &&
      h(
        "details",
        { open: diff ? null : "" },
        h("summary", "The reproducer"),
        irBlock("Reproducer", triage.reproducer),
      ),
  ];
}

function layersPanel({ compared, layers }) {
  const first = layers.find((layer) => layer.is_first);
  const note = "The error is the norm of the difference over that of the right values, estimated.";
  return section(
    "The error, layer by layer",
    layersChart(layers, first),
    first &&
      h(
        "p",
        "In red, with all that is fused into it: ",
        h("code.name", breakable(first.name)),
        `, ${errorText(first)}.`,
      ),
    h("p.muted", `${COMPARED[compared]} ${note}`),
  );
}

function errorText({ error }) {
  if (error == null) return "with NaN, infinity or undefined values";
  return error < LEAST_ERROR ? "with no error" : `with an error of ${error.toPrecision(2)}`;
}

// A log scale, between a row for no error and one for values that are not numbers.
function layersChart(layers, first) {
  const [left, right, top, bottom] = [46, CHART_WIDTH - 10, 10, 170];
  const sizes = layers.map(({ error }) => error).filter((error) => error >= LEAST_ERROR);
  const scaled = logScale([...sizes, 0.001, 0.5], bottom - 24, top + 24);
  const x = (index) => left + ((index + 0.5) / layers.length) * (right - left);
  const y = ({ error }) => (error == null ? top : error < LEAST_ERROR ? bottom : scaled(error));
  const every = Math.ceil(scaled.ticks.length / 6);
  const levels = [
    [top, "NaN"],
    ...scaled.ticks
      .filter((_, index) => index % every === 0)
      .map((tick) => [scaled(tick), tick.toExponential(0).replace("+", "")]),
    [bottom, "none"],
  ];
  const mark = (layer, index) =>
    dot(
      layer === first ? "regressed" : "head",
      x(index),
      y(layer),
      `${layer.name}, ${errorText(layer)}`,
    );
  return chart(
    "layers",
    "The error, layer by layer",
    bottom + 26,
    levels.map(([at, text]) => [
      line("grid", left, at, right, at),
      label(left - 6, at + 4, "end", text),
    ]),
    svg("polyline", { points: layers.map((layer, index) => `${x(index)},${y(layer)}`).join(" ") }),
    layers.map((layer, index) => layer !== first && mark(layer, index)),
    first && mark(first, layers.indexOf(first)), // last, so that nothing hides it
    label(left, bottom + 22, "start", "first"),
    label(right, bottom + 22, "end", "last"),
  );
}

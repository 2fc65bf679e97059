// A case's dispatches: the costliest, those that differ from the base, and those that are wrong.

const CHANGES_IN_VIEW = 5;
const CHECKS_IN_VIEW = 10;

const dispatchColumn = () =>
  textColumn(
    "Dispatch",
    (dispatch) => dispatch.name,
    (dispatch) => [
      h("code.name", breakable(dispatch.name)),
      dispatch.location &&
        h("span.muted", ` ${fileName(dispatch.location.file)}:${dispatch.location.line}`),
    ],
  );

function addedTime(change) {
  const total = (calls, ms) => (calls ? (ms ?? NaN) * calls : 0);
  const added = total(change.head_calls, change.head_ms) - total(change.base_calls, change.base_ms);
  return Number.isNaN(added) ? null : added;
}

function dispatchChanges(changes, isFaster = false) {
  const side = (title, calls, ms) => ({
    title,
    number: true,
    value: (change) => change[calls] ?? 0,
    cell: (change) => {
      if (!change[calls]) return "no calls";
      if (change[ms] == null) return `${counted(change[calls], "call")}, not timed`;
      return `${whole(change[calls])} × ${duration(change[ms])}`;
    },
  });
  const signed = (ms) => (ms < 0 ? "-" : "+") + duration(Math.abs(ms));
  const columns = [
    dispatchColumn(),
    {
      ...numberColumn("Adds to a run", addedTime),
      cell: (change) => (addedTime(change) == null ? "unknown" : signed(addedTime(change))),
    },
    side("Base", "base_calls", "base_ms"),
    side("Head", "head_calls", "head_ms"),
    textColumn(
      "What changed",
      (change) => change.change,
      (change) => (change.details ?? [change.change]).map((text) => h("div", breakable(text))),
    ),
  ];
  if (!changes) return null;
  const sorted = isFaster ? [...changes].sort((a, b) => addedTime(a) - addedTime(b)) : changes;
  return section(
    `Dispatches that differ from the base, the ${isFaster ? "largest saving" : "costliest"} first`,
    dataTable(columns, sorted, { size: CHANGES_IN_VIEW }),
  );
}

function workPanel({ count, ops, dispatches }) {
  const columns = present([
    dispatchColumn(),
    numberColumn(
      "Work",
      (dispatch) => dispatch.share,
      (share) => [portion(share), " ", bar(share / dispatches[0].share, "best")],
    ),
    numberColumn("Calls", (dispatch) => dispatch.calls),
    textColumn("Operation", ({ op, shape, types }) => `${op} ${shape} ${types}`),
    dispatches.some((dispatch) => dispatch.matcher) &&
      textColumn("Matcher", (dispatch) => dispatch.matcher),
  ]);
  const kinds = ops.map(([op, share]) => [
    h("span", op),
    bar(share, "best"),
    h("span", portion(share)),
  ]);
  const cut =
    count > dispatches.length ? `The ${dispatches.length} costliest of ${whole(count)}. ` : "";
  const note = `${cut}Work is estimated from FLOPs and bytes moved. "iree-ci dispatches" times each one.`;
  return section(
    "Where the time goes, by estimated work",
    h("div.bars.kinds", kinds),
    dataTable(columns, dispatches, { size: CHECKS_IN_VIEW }),
    h("p.muted", note),
  );
}

function dispatchChecks(checks) {
  const order = ["wrong", "unverified", "right"];
  const kinds = { wrong: "fail", unverified: "unchecked", right: "pass" };
  const sorted = [...checks].sort((a, b) => order.indexOf(a.verdict) - order.indexOf(b.verdict));
  const right = checks.filter((check) => check.verdict === "right").length;
  const columns = [
    dispatchColumn(),
    textColumn(
      "Verdict",
      (check) => check.verdict,
      (check) => [badge(kinds[check.verdict], check.verdict), " ", check.reason],
    ),
    numberColumn("Calls", (check) => check.calls ?? 1),
    numberColumn(
      "Elements compared",
      (check) => check.compared,
      (count, check) =>
        whole(count) + (count < check.elements ? ` of ${whole(check.elements)}` : ""),
    ),
  ];
  return section(
    `${whole(right)} of ${whole(checks.length)} distinct dispatches verified`,
    dataTable(columns, sorted, { size: CHECKS_IN_VIEW }),
  );
}

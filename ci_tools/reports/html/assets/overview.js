// The overview: each cause of failure with its next steps, and then all that fails nothing.

const { overview } = report;
const OPEN_CAUSES = overview.upgrade ? 0 : innerWidth < 600 ? 1 : 3;
const ENTRIES_IN_VIEW = 10;
const entries = [...overview.failures, ...overview.remarks];
entries.forEach((entry, index) => (entry.index = index));

const factLines = (lines) =>
  lines.map(([name, text, isQuoted]) =>
    h("p.fact", h("span.muted", `${name}: `), isQuoted ? h("code", text) : text),
  );

// `showCases(entry)` narrows the table of cases to those of an entry.
function overviewView(showCases) {
  const [failures, remarks] = [h("div"), h("div")];
  const draw = (entry) => entryView(entry, showCases);
  const leftOut = overview.cause_count - overview.failures.length;
  return h(
    "div.overview",
    failures,
    paged(overview.failures, failures, draw, ENTRIES_IN_VIEW),
    leftOut > 0 && h("p.muted", `${counted(leftOut, "more cause")}: see the table of cases.`),
    remarks,
    paged(overview.remarks, remarks, draw, ENTRIES_IN_VIEW),
  );
}

function entryView(entry, showCases) {
  const kind = { "data-kind": entry.tone };
  const body = [
    memberList(entry, showCases),
    factLines(entry.facts),
    entry.triaged.map((index) => h("p", caseLink(report.rows[index], triageTitle(index)))),
    entry.dispatches.length > 0 && dispatchChanges(entry.dispatches),
    entry.steps.map(([purpose, text]) => command(text, purpose)),
  ];
  if (entry.tone !== "bad")
    return h("div.entry", kind, entry.title ? h("strong", entry.title) : entry.text, body);
  const open = entry.index < OPEN_CAUSES ? "" : null;
  const title = h("summary", h("span", entry.title), h("code.gist", entry.gist));
  return h("details.entry", { ...kind, open }, title, body);
}

function memberList(entry, showCases) {
  const named = entry.members.map(([id, sku, figures], index) => {
    const row = report.rows[entry.rows[index]];
    return h(
      "li",
      row ? caseLink(row) : h("span.name", breakable(id)),
      overview.has_many_skus && ` on ${sku}`,
      figures && h("span.muted", ` (${figures})`),
    );
  });
  const count = entry.rows.length;
  const rest =
    entry.rows[0] == null
      ? `and ${whole(count - named.length)} more, under Changes`
      : h("button.link", { onclick: () => showCases(entry) }, `See all ${whole(count)}`);
  return named.length > 0 && h("ul.members", named, count > named.length && h("li", rest));
}

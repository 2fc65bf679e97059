// The table of cases, with its filters.

const RED = ["fail", "xpass", "error"];
const MENU_CHARACTERS = 80;
const DRAG_PIXELS = 4;
const rows = report.rows;
rows.forEach((row, index) => (row.index = index));

const tagsOf = (row) => row.tags ?? [];
const deltaCell = (delta, row) => h("span.delta", { "data-kind": row.verdict }, percent(delta));
const skuColumn = (rowOf) =>
  report.skus.length > 1 &&
  textColumn(
    "SKU",
    (item) => rowOf(item).sku,
    (item) => h("span.unbroken", rowOf(item).sku),
  );

function caseColumns() {
  const optional = (title, field, format) =>
    rows.some((row) => row[field] != null) && numberColumn(title, (row) => row[field], format);
  const note = (row) =>
    h(
      "div.note",
      { title: row.note },
      !row.upgrade && tagsOf(row).map((tag) => [badge(tag), " "]),
      row.title && h("strong", row.title, row.note && ": "),
      withoutPlace(row.note),
    );
  const used = (share, row) => [
    share < 10 ? portion(share) : `${amount(Number(share.toPrecision(2)))}×`,
    " ",
    bar(share, share > 1 ? row.outcome : "best"),
  ];
  const names = [
    textColumn(
      "Outcome",
      (row) => report.outcomes.indexOf(row.outcome),
      (row) => (row.upgrade ? badge(row.upgrade[1], row.upgrade[0]) : badge(row.outcome)),
    ),
    textColumn(
      "Case",
      (row) => row.id,
      (row) => h("button.case.name", breakable(row.id)),
    ),
    skuColumn((row) => row),
  ];
  const notes = textColumn("Notes", (row) => row.title ?? row.note, note);
  if (overview.upgrade) return present([names, overview.upgrade.titles.map(upgradeColumn), notes]);
  return present([
    names,
    notes,
    rows.some((row) => row.judge || row.used != null) && {
      title: "Tolerance used",
      number: true,
      value: (row) => row.used,
      cell: (row) => [
        row.used != null ? used(row.used, row) : row.judge && "n/a",
        row.judge && h("div.aside", { title: `Judged by ${row.judge}` }, `by ${row.judge}`),
      ],
    },
    optional("Time", "time", duration),
    optional("Change", "delta", (delta, row) => [
      deltaCell(delta, row),
      h("div.aside", row.verdict),
    ]),
    optional("Dispatches", "dispatches"),
    optional("Module", "size", bytes),
    numberColumn(
      "Took",
      (row) => row.seconds,
      (seconds) => `${seconds.toFixed(1)} s`,
    ),
  ]);
}

// A metric under both versions of IREE. It sorts by how much it has changed.
function upgradeColumn(title, place) {
  const cell = (row) => {
    const [text, verdict] = row.upgrade[2][place];
    const parts = text.split(/ (?=[→(])/).map((part) => [h("span.unbroken", part), " "]);
    return (
      text && h(verdict ? "strong.delta.sides" : "span.sides", { "data-kind": verdict }, parts)
    );
  };
  return { title, number: true, value: (row) => row.upgrade[2][place][2], cell };
}

// `open` holds the rows whose detail shows, so that it survives sorting and filtering.
function casesTable(shown, open, { ontoggle, ...options } = {}) {
  const columns = caseColumns();
  const detailRow = (row) => h("tr.opened", h("td", { colspan: columns.length }, caseDetail(row)));
  function decorate(line, row) {
    const mark = () => line.querySelector("button").setAttribute("aria-expanded", open.has(row));
    line.className = "case-row";
    line.dataset.index = row.index;
    let pressed;
    line.addEventListener("mousedown", (event) => (pressed = event));
    line.addEventListener("click", ({ detail, x, y }) => {
      // A drag selects text. A click by the keyboard has no detail.
      if (detail && pressed && Math.hypot(x - pressed.x, y - pressed.y) > DRAG_PIXELS) return;
      if (open.delete(row)) {
        line.nextSibling.remove();
      } else {
        open.add(row);
        line.after(detailRow(row));
      }
      mark();
      ontoggle?.();
    });
    mark();
    return open.has(row) && detailRow(row);
  }
  return dataTable(columns, shown, { decorate, isWanted: (row) => open.has(row), ...options });
}

function mentions(row, word) {
  if (report.outcomes.includes(word)) return row.outcome === word; // or "fail" would find xfail
  const { reason, triage } = report.details[row.index] ?? {};
  const parts = [row.id, row.sku, row.stage, row.title, row.judge, tagsOf(row), row.note, reason];
  parts.push(triage?.culprit);
  return (row.text ??= present(parts).join(" ").toLowerCase()).includes(word);
}

// Each takes the filter's value, which is never empty, and returns its test of a row.
const FILTERS = {
  words: (text) => {
    const words = present(text.toLowerCase().split(/\s+/));
    return (row) =>
      words.every((word) =>
        /^-[^-]/.test(word) ? !mentions(row, word.slice(1)) : mentions(row, word),
      );
  },
  outcomes: (list) => (row) => list.split(",").includes(row.outcome),
  label: (tag) => (row) => tagsOf(row).includes(tag),
  cause: (index) => {
    const members = new Set(entries[index]?.rows);
    return (row) => members.has(row.index);
  },
};

function rowsOnChosenSku() {
  const sku = chosenSku();
  return sku ? rows.filter((row) => row.sku === sku) : rows;
}

// The rows that every filter lets through, `but` for one, whose own choices are being counted.
function filtered(state, but) {
  const tests = Object.keys(FILTERS)
    .filter((name) => state[name] && name !== but)
    .map((name) => FILTERS[name](state[name]));
  return rowsOnChosenSku().filter((row) => tests.every((passes) => passes(row)));
}

function casesView(address) {
  const names = [...Object.keys(FILTERS), "sort"];
  const state = Object.fromEntries(names.map((name) => [name, address.get(name) ?? ""]));
  const linked = linkedCases(address);
  const isTriage = rows.length === 1 && report.details[0]?.triage && !report.run.fuzz;
  const open = new Set(isTriage ? rows : present(linked.map(({ row }) => row)));
  const save = (isStep) =>
    writeAddress("cases", [...Object.entries(state), ...[...open].flatMap(casePairs)], isStep);
  const table = casesTable([], open, {
    sort: state.sort,
    onsort: (sort) => ((state.sort = sort), save()),
    ontoggle: save,
  });
  const controls = filterControls(state, update);
  let wasTyping = false;
  function update(change, isTyping = false) {
    Object.assign(state, change);
    save(!(isTyping && wasTyping)); // going back undoes a whole search, and not one letter
    wasTyping = isTyping;
    draw();
  }
  function showCases(entry) {
    update({ words: "", outcomes: "", label: "", cause: String(entry.index) });
    controls.scrollIntoView();
    controls.querySelector("[aria-label=Cause]").focus({ preventScroll: true });
  }
  function draw() {
    const shown = filtered(state);
    controls.refresh(shown);
    table.show(shown);
  }
  draw();
  const absent = linked.filter(({ row }) => !row).map(absentCase);
  if (isTriage) return [absent, controls, table, overviewView(showCases)];
  return [absent, overviewView(showCases), overview.upgrade && upgradeHeading(), controls, table];
}

function upgradeHeading() {
  const { title, bisections } = overview.upgrade;
  const lines = bisections.join("\n");
  return [h("h2", title), lines && command(lines, "Find where each one broke")];
}

function filterControls(state, update) {
  const pressed = () => present(state.outcomes.split(","));
  const toggled = (outcome) =>
    pressed().includes(outcome)
      ? pressed().filter((other) => other !== outcome)
      : [...pressed(), outcome];
  const chips = report.outcomes
    .filter((name) => pressed().includes(name) || report.skus.some(({ counts }) => counts[name]))
    .map((outcome) =>
      h("button.chip", {
        "data-kind": outcome,
        onclick: () => update({ outcomes: toggled(outcome).join() }),
      }),
    );
  const search = h("input", {
    type: "search",
    "aria-label": "Filter",
    placeholder: "Name, outcome or reason; -word excludes",
    oninput: ({ target }) => update({ words: target.value }, true),
  });
  const used = new Set(rows.flatMap(tagsOf));
  const tags = report.tags.filter((tag) => used.has(tag)).map((tag) => [tag, tag]);
  const labels = menu("Label", tags, state.label, (label) => update({ label }));
  const titles = entries
    .filter((entry) => entry.rows[0] != null)
    .map((entry) => [
      String(entry.index),
      present([entry.title, entry.gist.slice(0, MENU_CHARACTERS)]).join(": "),
    ]);
  const causes = menu("Cause", titles, state.cause, (cause) => update({ cause }));
  const count = h("span.muted.count", { role: "status" });

  function refresh(shown) {
    if (search.value !== state.words) search.value = state.words;
    if (labels) labels.value = state.label;
    if (causes) causes.value = state.cause;
    const byOutcome = Map.groupBy(filtered(state, "outcomes"), (row) => row.outcome);
    for (const chip of chips) {
      const outcome = chip.dataset.kind;
      chip.textContent = `${outcome} ${whole(byOutcome.get(outcome)?.length ?? 0)}`;
      chip.setAttribute("aria-pressed", pressed().includes(outcome));
    }
    const byTag = Map.groupBy(filtered(state, "label").flatMap(tagsOf), (tag) => tag);
    for (const option of labels ? [...labels.options].slice(1) : [])
      option.textContent = `${option.value} (${whole(byTag.get(option.value)?.length ?? 0)})`;
    const all = rowsOnChosenSku().length;
    const part = shown.length < all ? `${whole(shown.length)} of ` : "";
    count.textContent = `${part}${counted(all, "case")}${chosenSku() && ` on ${chosenSku()}`}`;
  }
  return Object.assign(h("div.controls", search, chips, causes, labels, count), { refresh });
}

// A filter's choices. A value from an old link is offered too, so that it can be taken off.
function menu(title, options, chosen, onchange) {
  const isStray = chosen && !options.some(([value]) => value === chosen);
  const offered = isStray ? [...options, [chosen, chosen]] : options;
  const any = ["", `Any ${title === "SKU" ? title : title.toLowerCase()}`];
  return offered.length > 0 && choice(title, [any, ...offered], onchange, chosen);
}

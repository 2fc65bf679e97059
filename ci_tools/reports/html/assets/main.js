// The header, and the choice of view, which the address holds so that it can be shared.

const VIEWS = [
  ["cases", "Cases", casesView, true],
  ["profile", "Profile", profileView, report.profile.length],
  [
    "changes",
    "Changes",
    changesView,
    (!overview.upgrade && rows.some((row) => row.delta != null)) ||
      report.baselines.some((base) => base.removed),
  ],
  ["variants", "Variants", variantsView, report.variants.length],
  ["specs", "Specs", specsView, report.skus.some(({ specs }) => specs.length)],
  ["kernels", "Kernels", kernelsView, report.kernels.length],
  ["carried", "Carried forward", carriedView, report.carried.length],
  ["run", "Run", runView, true],
].filter((view) => view[3]);
const drawn = new Map(); // so that a view keeps its order and its pages

function skuCard({ sku, counts, tally, specs }) {
  const fallback = specs.some((use) => use.spec.fallback) && badge("fallback spec");
  return h("div.card", h("strong", sku), " ", fallback, outcomeBar(counts), h("span.muted", tally));
}

// The browser may refuse a page its storage, and then the theme lasts only until a reload.
function remembered(theme) {
  try {
    if (theme) localStorage.setItem("iree-ci-theme", theme);
    return localStorage.getItem("iree-ci-theme");
  } catch {
    return theme;
  }
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = remembered(isDark ? "light" : "dark");
}

const difference = ({ what, base, head }) =>
  `${what} ${base && head ? `${base} → ${head}` : head ? `${head} added` : `${base} removed`}`;

function drawHeader() {
  const { commit, version, against_the_base: news, differences } = overview;
  const context = [
    commit && `commit ${shortCommit(commit)}`,
    version && `IREE ${version}`,
    moment(report.run.started),
    duration(report.run.seconds * 1000),
  ];
  const setup = differences?.length
    ? `Differs from the base: ${differences.map(difference).join("; ")}`
    : "IREE, flags, specs and machine are the same as the base's.";
  document.querySelector("h1").dataset.kind = overview.tone;
  fill(document.querySelector("header"), {}, [
    h("button.theme", { onclick: toggleTheme }, "Light or dark"),
    h("p.muted", present(context).join(" · ")),
    news && h("p", "Against the base: ", h("strong", news)),
    differences && h("p", setup),
    h(
      "div.callouts",
      overview.problems.map((problem) => callout("fail", problem)),
    ),
    h(
      "div.cards",
      report.skus.map(skuCard),
      report.carried.map((old) =>
        h(
          "div.card.carried",
          h("strong", old.sku),
          h("div.muted", `${old.label}. It had ${old.tally}.`),
        ),
      ),
    ),
  ]);
}

// The tabs are drawn once, so that the one that was chosen keeps the focus.
const tabs = VIEWS.map(([name, title]) =>
  h("a", { href: `#view=${name}`, "data-view": name }, title),
);
const main = document.querySelector("main");

function drawView() {
  const address = readAddress();
  const opening = report.profile.length && overview.tone !== "bad" ? "profile" : "cases";
  const isOneCase = address.has("case") && !address.has("view");
  const wanted = address.get("view") ?? opening;
  const [name, , draw] = VIEWS.find(([view]) => view === wanted) ?? VIEWS[0];
  if (isOneCase) {
    const [linked] = linkedCases(address);
    main.replaceChildren(
      linked.row ? casesTable([linked.row], new Set([linked.row])) : absentCase(linked),
    );
  } else {
    if (!drawn.has(name) || lastAddress.get(name) !== location.hash)
      drawn.set(name, h("div", draw(address)));
    lastAddress.set(name, location.hash);
    main.replaceChildren(drawn.get(name));
  }
  for (const tab of tabs) {
    const { view } = tab.dataset;
    tab.href = withSku(lastAddress.get(view) || `#view=${view}`, chosenSku());
    tab.ariaCurrent = view === name && !isOneCase ? "page" : null;
  }
  if (skuMenu) Object.assign(skuMenu, { value: chosenSku(), hidden: isOneCase });
  settle(linkedCases(address).at(-1)?.row);
}

// Going back returns to the old place. Any other move shows the case that was opened last.
function settle(row) {
  const opened = row && main.querySelector(`[data-index="${row.index}"] .case`);
  const nav = document.querySelector("nav");
  if (history.state?.scroll != null) scrollTo(0, history.state.scroll);
  else if (opened) opened.closest("tr").scrollIntoView();
  else if (nav.getBoundingClientRect().top < 0) nav.scrollIntoView();
  const hasLostFocus = location.hash && document.activeElement === document.body;
  if (hasLostFocus) (opened || main).focus({ preventScroll: true });
}

const skuChoices = report.skus.length > 1 ? report.skus.map(({ sku }) => [sku, sku]) : [];
const skuMenu = menu("SKU", skuChoices, chosenSku(), (sku) => {
  history.pushState(null, "", withSku(location.hash, sku));
  drawView();
});

fill(document.documentElement, { "data-theme": remembered() }, []);
drawHeader();
fill(document.querySelector("nav"), {}, [tabs, skuMenu]);
drawView();
addEventListener("hashchange", drawView);
addEventListener("click", ({ target }) => {
  if (target.closest("a")) history.replaceState({ scroll: scrollY }, "");
});

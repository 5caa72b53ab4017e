// Draws the dashboard from /dashboard/data. Clients choose names and metrics, so all text enters
// the page as text nodes.
"use strict";

const REFRESH_MS = 2000;
const DAY_MS = 86_400_000;

// What the reader has asked to see. The job is in the URL, so that it can be linked to.
const query = { job: new URLSearchParams(location.search).get("job") ?? "", search: "", page: 0 };
let latestRequest = 0;
let timer;

const charts = new Map();
const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();
const whole = (number) => number.toLocaleString("en");
const short = (number) => String(Number(number.toPrecision(4)));
// Rounded to the nearest, an epsilon could state less than was spent.
const roundedUp = (epsilon) => {
  const unit = 10 ** (Math.floor(Math.log10(Math.max(epsilon, 1e-12))) - 3);
  return short(Math.ceil((epsilon / unit) * (1 - 1e-12)) * unit);
};
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function bytes(count) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.max(0, Math.floor(Math.log10(count * 1.0005) / 3));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

function duration(seconds) {
  if (seconds < 100) return `${Number(seconds.toPrecision(2))} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return `${Number((seconds / 3600).toPrecision(2))} h`;
}

// A column is its heading, its cell's text, and a class or a function that gives one.
function drawTable(id, columns, rows) {
  const classOf = (style, row) => (typeof style === "function" ? (row ? style(row) : "") : style);
  const head = columns.map(([title, , style = ""]) => element("th", classOf(style), title));
  const body = rows.map((row) =>
    columns.map(([, text, style = ""]) => element("td", classOf(style, row), text(row) ?? "")),
  );
  const lines = (rows.length ? [head, ...body] : []).map((cells) => element("tr", "", ...cells));
  // Replacing an unchanged table would undo the reader's selection.
  const fresh = element("tbody", "", ...lines);
  if (!fresh.isEqualNode(byId(id).firstChild)) byId(id).replaceChildren(fresh);
}

function drawServer({ name, state, jobs, reload_failure: refused }) {
  byId("state").textContent = state;
  byId("state").className = `badge ${state}`;
  const links = jobs.map((job) => {
    const link = element("a", "", element("bdi", "", job.name), " ", element("span", job.state, job.state));
    link.href = `?${new URLSearchParams({ job: job.name })}`;
    if (job.name === name) link.setAttribute("aria-current", "page");
    return link;
  });
  // Replacing an unchanged link would take the focus from it.
  const nav = byId("jobs");
  if (links.length !== nav.children.length || links.some((link, i) => !link.isEqualNode(nav.children[i]))) {
    nav.replaceChildren(...links);
  }
  nav.hidden = jobs.length < 2;
  byId("reload-failure").textContent = `The latest reload was refused: ${refused}.`;
  byId("reload-failure").hidden = !refused;
}

function drawAbsentJob({ name, state, failure }) {
  document.title = `${state} · ${name} · fedpress`;
  byId("headline").textContent = failure ? `${name} has failed` : `${name} is ${state}`;
  byId("wait").textContent = failure ? `${capitalized(failure)}.` : "";
}

function drawCertificates(certificates) {
  byId("certificates-section").hidden = certificates.length === 0;
  const days = ({ expires }) => Math.floor((new Date(expires) - Date.now()) / DAY_MS);
  const urgency = (certificate) => (days(certificate) < 0 ? "expired" : days(certificate) < 30 ? "soon" : "");
  const left = (count) => (count < 0 ? "expired" : `${whole(count)} day${count === 1 ? "" : "s"}`);
  const columns = [
    ["Role", (certificate) => certificate.role],
    ["Subject", (certificate) => certificate.subject, "text"],
    ["Expires", (certificate) => certificate.expires],
    ["Left", (certificate) => left(days(certificate)), urgency],
  ];
  drawTable("certificates", columns, certificates);
}

function drawProgress(data) {
  document.title = `${data.round}/${data.rounds} · ${data.name} · fedpress`;
  byId("job").textContent = `${data.model} · ${data.strategy}`;
  byId("headline").textContent = `${whole(data.round)} of ${whole(data.rounds)} rounds`;
  byId("progress").value = data.state === "finished" ? 1 : data.round / data.rounds;
  let end = "finished";
  if (data.early_stop) end = `it stopped early, as ${data.early_stop}`;
  if (data.privacy?.budget_spent) end = "it stopped, as another round could pass the privacy budget";
  if (data.stopped_by_admin) end = "an admin has stopped it";
  byId("wait").textContent = `${capitalized(data.wait ?? end)}.`;

  const figures = [];
  const last = data.history.at(-1);
  const { bytes: moved, uncompressed_bytes: plain } = data.traffic;
  if (last) {
    const updates = `${whole(last.clients)} update${last.clients === 1 ? "" : "s"}`;
    const detail = last.failure ? `failed: ${last.failure}` : updates;
    figures.push(["Last round", duration(last.seconds), detail]);
  }
  if (moved > 0) {
    const saved = `${Math.max(0, 100 - (100 * moved) / plain).toFixed(1)}%`;
    figures.push(["Traffic saved", saved, `${bytes(moved)} instead of ${bytes(plain)}`]);
  }
  if (data.privacy) {
    const { budget, delta } = data.privacy;
    const detail = `${budget ? `of ${budget}, ` : ""}at δ = ${delta}`;
    figures.push(["Privacy spent", `ε = ${roundedUp(data.epsilon)}`, detail]);
  }
  const selfReported = data.history.map((round) => round.self_reported_epsilon ?? 0);
  if (selfReported.some((epsilon) => epsilon > 0)) {
    const largest = selfReported.reduce((a, b) => Math.max(a, b));
    figures.push(["Record-level privacy", `ε = ${roundedUp(largest)}`, "as the sites report it"]);
  }
  if (data.best) {
    figures.push([`Best ${data.best.metric}`, short(data.best.value), `round ${data.best.round}`]);
  }
  if (data.rollbacks) {
    const { from_round: from, to_round: to } = data.rollbacks.at(-1);
    figures.push(["Rollbacks", data.rollbacks.length, `the last from round ${from} to ${to}`]);
  }
  byId("figures").replaceChildren(
    ...figures.map(([name, value, detail]) =>
      element("div", "", element("dt", "", name), element("dd", "", value, element("small", "", detail))),
    ),
  );
}

const percent = (share) => `${Math.round(100 * share)}%`;

function makeChart(title, format) {
  const canvas = element("canvas", "");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `${title} by round`);
  const section = element("section", "", element("h2", "", title), element("div", "plot", canvas));
  byId("charts").append(section);
  const grid = { color: () => colour("--line") };
  const color = () => colour("--quiet");
  const label = ({ dataset, parsed }) => `${dataset.label}: ${format(parsed.y)}`;
  const options = {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode: "nearest", axis: "x", intersect: false },
    plugins: {
      legend: { position: "bottom", labels: { boxHeight: 1, boxWidth: 16, color: color() } },
      tooltip: { callbacks: { title: ([point]) => `round ${point.parsed.x}`, label } },
    },
    scales: {
      x: { type: "linear", min: 0, grid, ticks: { color, precision: 0, maxTicksLimit: 6, maxRotation: 0 } },
      y: { beginAtZero: format !== short, grid, ticks: { color, callback: format, maxTicksLimit: 6 } },
    },
  };
  return { section, chart: new Chart(canvas, { type: "line", options }) };
}

function drawCharts({ history, charted_metrics: names, round: newest }) {
  const own = (metrics, name) => (Object.hasOwn(metrics ?? {}, name) ? metrics[name] : undefined);
  const plots = names.map((name) => ({
    key: `metric ${name}`,
    title: name,
    format: short,
    lines: {
      training: (round) => own(round.metrics, name),
      evaluation: (round) => own(round.evaluation?.metrics, name),
    },
  }));
  if (history.length) {
    const moved = (kind) => (round) =>
      round[`${kind}_up`] + round[`${kind}_down`] + (round.evaluation?.[`${kind}_down`] ?? 0);
    const lines = { sent: moved("bytes"), "without compression": moved("uncompressed_bytes") };
    plots.push({ key: "traffic", title: "Traffic in each round", format: bytes, lines });
  }
  if (history.some((round) => (round.sent_share ?? round.patch_sent_share) !== undefined)) {
    const lines = { updates: (round) => round.sent_share, patches: (round) => round.patch_sent_share };
    plots.push({ key: "share", title: "What got through the budget", format: percent, lines });
  }

  for (const [key, { section, chart }] of charts) {
    if (plots.some((plot) => plot.key === key)) continue;
    chart.destroy();
    section.remove();
    charts.delete(key);
  }
  plots.forEach(({ key, title, format, lines }, order) => {
    if (!charts.has(key)) charts.set(key, makeChart(title, format));
    const { section, chart } = charts.get(key);
    section.style.order = order;
    const datasets = Object.entries(lines).map(([label, value], index) => {
      const points = history.map((round) => ({ x: round.round, y: value(round) }));
      const data = points.filter(({ y }) => y !== undefined);
      const ink = colour(index ? "--second" : "--accent");
      const pointRadius = data.length > 40 ? 0 : 2;
      return { label, data, borderColor: ink, backgroundColor: ink, borderWidth: 1.5, pointRadius };
    });
    chart.data.datasets = datasets.filter(({ data }) => data.length);
    chart.options.scales.x.max = newest;
    chart.update();
  });
}

function drawClients({ total, counts, list, matches, page, pages }) {
  const parts = Object.entries(counts).filter(([, count]) => count);
  const cut = query.search.trim() ? ` ${whole(matches)} found.` : "";
  query.page = page;
  byId("pager").hidden = pages < 2;
  byId("page").textContent = `${whole(page + 1)} of ${whole(pages)}`;
  byId("earlier").disabled = page === 0;
  byId("later").disabled = page === pages - 1;
  byId("clients-note").textContent = total
    ? `${parts.map(([state, count]) => `${whole(count)} ${state}`).join(", ")}.${cut}`
    : "No client is connected.";
  const columns = [
    ["Name", (client) => client.name, "text"],
    ["State", (client) => client.state, (client) => client.state],
    ["Last call", (client) => `${duration(Math.round(client.silent_ms / 1000))} ago`, "number"],
  ];
  drawTable("clients", columns, list);
}

function drawRefusals(refusals) {
  byId("refusals-note").textContent = refusals.length ? "" : "None since the server started.";
  const times = (refusal) => (refusal.times > 1 ? ` (${whole(refusal.times)} times)` : "");
  const columns = [
    ["Time", (refusal) => new Date(refusal.at).toLocaleTimeString()],
    ["From", (refusal) => refusal.who, "text"],
    ["Why", (refusal) => `${capitalized(refusal.what)}: ${refusal.why}${times(refusal)}`, "long"],
  ];
  drawTable("refusals", columns, refusals);
}

function drawLayers({ layers, tensors }) {
  const cut = layers.length < tensors ? ` These are the largest of ${whole(tensors)}.` : "";
  byId("layers-note").textContent =
    `The codecs that most clients get. Error is squared error over squared norm.${cut}`;
  const ifKnown = (value, format) => (typeof value === "number" ? format(value) : "");
  const leg = (key) => [
    [capitalized(key), (layer) => layer[key]?.codec],
    ["Size", (layer) => ifKnown(layer[key]?.bytes, bytes), "number"],
    ["Error", (layer) => ifKnown(layer[key]?.error, (e) => (e ? e.toExponential(1) : "0")), "number"],
  ];
  const columns = [
    ["Tensor", (layer) => layer.name, "text"],
    ["Type", (layer) => layer.type],
    ["Role", (layer) => layer.role],
    ["Size", (layer) => bytes(layer.bytes), "number"],
    ...leg("download"),
    ...(layers.some((layer) => layer.patch) ? leg("patch") : []),
    ...leg("upload").slice(0, 2),
  ];
  drawTable("layers", columns, layers);
}

function draw(data) {
  drawServer(data);
  drawRefusals(data.refusals);
  drawCertificates(data.certificates);
  document.body.classList.toggle("without-job", !data.history);
  if (!data.history) return drawAbsentJob(data);
  drawProgress(data);
  drawCharts(data);
  drawClients(data.clients);
  drawLayers(data);
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  let trouble = "";
  try {
    const url = `dashboard/data?${new URLSearchParams(query)}`;
    const response = await fetch(url, { signal: AbortSignal.timeout(30000) });
    const body = await response.text();
    if (request !== latestRequest) return;
    if (response.ok) draw(JSON.parse(body));
    else trouble = `${capitalized(body.trim())}.`;
  } catch (error) {
    if (request !== latestRequest) return;
    trouble = `The server does not answer (${error.message}). This is the last that it said.`;
  }
  byId("trouble").textContent = trouble;
  byId("trouble").hidden = !trouble;
  document.body.classList.toggle("stale", Boolean(trouble));
  timer = setTimeout(refresh, REFRESH_MS);
}

// It waits for a pause in the typing.
function show(change) {
  Object.assign(query, change);
  latestRequest++;
  clearTimeout(timer);
  timer = setTimeout(refresh, 150);
}

byId("search").addEventListener("input", ({ target }) => show({ search: target.value, page: 0 }));
byId("earlier").addEventListener("click", () => show({ page: Math.max(0, query.page - 1) }));
byId("later").addEventListener("click", () => show({ page: query.page + 1 }));
refresh();

// Draws the page from `report`, which Report.cpp writes. Names only ever become text nodes.

const { plan } = report;
const byId = (id) => document.getElementById(id);
const palette = [
  "#3274c9", "#7fb2e5", "#e8883a", "#3f9e6b", "#c9504d", "#8b6cc1", "#c9a227", "#45a8b0", "#c277a8",
  "#98a2b3", "#6b4f3a", "#a3c14a", "#24425f",
];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("usage").namespaceURI, tag), attributes, children);

/** There may be more children than a call can take arguments. */
function replace(id, children) {
  byId(id).replaceChildren();
  for (const child of children) byId(id).append(child);
}

function scaled(value, step, units) {
  let index = 0;
  for (; value >= step && index + 1 < units.length; index++) value /= step;
  return Number(value.toPrecision(value < 1000 ? 3 : 4)) + units[index];
}
const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const count = (value) => scaled(value, 1000, ["", "k", "M", "G", "T", "P"]);
const time = (seconds) => scaled(seconds * 1e6, 1000, [" µs", " ms", " s"]);
const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
const legend = (label, index) =>
  html("span", {}, html("i", { style: `background: ${palette[index % palette.length]}` }), label);

function drawFigures() {
  document.title = byId("title").textContent = `The plan for ${report.model}`;
  const mesh = Object.entries(plan.mesh).map(([axis, size]) => `${axis}=${size}`);
  const precision = plan.mixed_precision === "no" ? "fp32" : plan.mixed_precision;
  const figures = [
    ["Strategy", plan.strategy, `${plan.devices} × ${plan.arch} ${mesh.join(", ")}`],
    ["Parameters", count(plan.parameters), `${count(plan.trained_parameters)} trained, ${precision}`],
    ["Batch", `${plan.batch_size} rows`, plan.grad_accum > 1 ? `${plan.grad_accum} micro-batches` : ""],
    ["A device holds", bytes(plan.peak_bytes), `${bytes(plan.state_bytes)} of state`],
    ["A device sends", bytes(plan.traffic_bytes), "each step"],
    ["Predicted step", time(report.timeline.seconds), `${count(plan.flops)} FLOP on a device`],
  ];
  replace("figures", figures.map(([name, value, remark]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, value), html("dd", {}, remark))));
  byId("sources").textContent = report.settings.replace(/^Settings\n/, "").trimEnd();
}

function drawTensors() {
  const wanted = byId("filter").value.toLowerCase();
  const shown = plan.state.filter(({ name, kind }) =>
    name.toLowerCase().includes(wanted) && (kind !== "moment" || byId("moments").checked));
  replace("tensors", shown.map(({ name, kind, shape, local_shape: local, sharding, stage }) => {
    const share = product(local) / (product(shape) || 1);
    const where = stage === null ? sharding : `${sharding}, stage ${stage}`;
    const cells = [name, kind, `[${shape.join(", ")}]`, where, `[${local.join(", ")}]`];
    return html("tr", {}, ...cells.map((cell) => html("td", {}, cell)),
      html("td", {}, html("meter", { value: share }), `${Math.round(100 * share)}%`));
  }));
}

function drawMemory() {
  const [left, right, top, bottom] = [70, 1090, 20, 215];
  const { fixed, points } = report.memory;
  const end = report.timeline.seconds || 1;
  const x = (seconds) => left + ((right - left) * seconds) / end;
  const y = (size) => bottom - ((bottom - top) * size) / plan.peak_bytes;
  const outline = points.map(([start, size]) => `H${x(start)}V${y(fixed + size)}`).join("");
  const cursor = svg("line", { y1: top, y2: bottom, x1: left, x2: left, style: "stroke: var(--ink)" });
  const quarters = [0, 0.25, 0.5, 0.75, 1];
  replace("usage", [
    ...quarters.flatMap((part) => {
      const level = y(part * plan.peak_bytes);
      return [
        svg("line", { x1: left, x2: right, y1: level, y2: level }),
        svg("text", { x: left - 6, y: level + 4, "text-anchor": "end" }, bytes(part * plan.peak_bytes)),
        svg("text", { x: x(part * end), y: bottom + 16, "text-anchor": part ? "end" : "start" },
          time(part * end)),
      ];
    }),
    svg("path", { d: `M${left} ${y(fixed)}${outline}H${right}V${y(fixed)}Z`, fill: "var(--accent)" }),
    svg("path", { d: `M${left} ${bottom}V${y(fixed)}H${right}V${bottom}Z`, fill: "#98a2b366" }),
    svg("text", { x: left + 8, y: top - 6 }, `Grey: ${bytes(fixed)} throughout, for the state, the batch and the libraries`),
    cursor,
  ]);
  byId("usage").onmousemove = (event) => {
    const { x: at } = new DOMPoint(event.clientX, event.clientY)
      .matrixTransform(byId("usage").getScreenCTM().inverse());
    const point = points.findLast(([start]) => x(start) <= at);
    if (!point) return;
    fill(cursor, { x1: at, x2: at }, []);
    byId("usage-detail").textContent = `${bytes(fixed + point[1])} at ${time(point[0])}: ${point[2]}`;
  };

  const kinds = Object.entries(plan.memory).filter(([, size]) => size > 0).sort((a, b) => b[1] - a[1]);
  replace("kinds", kinds.map(([, size], index) =>
    html("div", { style: `flex: ${size}; background: ${palette[index % palette.length]}` })));
  replace("kinds-legend", [html("span", {}, "At the peak:"),
    ...kinds.map(([kind, size], index) => legend(`${kind.replaceAll("_", " ")} ${bytes(size)}`, index))]);
}

function drawTimeline() {
  const { lanes, seconds, hardware } = report.timeline;
  const pitch = 26;
  const percent = (part) => `${(100 * part) / (seconds || 1)}%`;
  const kinds = [...new Set(lanes.flatMap(({ spans }) => spans.map((span) => span[2])))];
  const marks = lanes.flatMap(({ spans }, lane) => spans.map(([start, length, kind, name]) => {
    const mark = svg("rect", {
      x: percent(start), width: percent(length), y: lane * pitch, height: pitch - 4,
      fill: palette[kinds.indexOf(kind) % palette.length],
    });
    mark.onmouseenter = () => {
      byId("span-detail").textContent = `${kind} for ${time(length)} at ${time(start)}: ${name}`;
    };
    return mark;
  }));
  const ticks = svg("g", {});
  replace("spans", [...marks, ticks]);
  replace("lane-names", lanes.map(({ name, spans }) => {
    const busy = spans.reduce((sum, span) => sum + span[1], 0);
    return html("div", {}, `${name}, ${Math.round((100 * busy) / (seconds || 1))}% busy`);
  }));
  replace("spans-legend", kinds.map(legend));
  byId("timeline-basis").textContent = `Predicted for ${hardware}, not measured.`;

  const zoom = () => {
    const view = byId("lane-window");
    const factor = 2 ** byId("zoom").value;
    const middle = (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth;
    fill(byId("spans"), { width: `${100 * factor}%`, height: lanes.length * pitch + 18 }, []);
    view.scrollLeft = middle * view.scrollWidth - view.clientWidth / 2;
    const length = Math.round(8 * factor);
    ticks.replaceChildren(...Array.from({ length }, (_, index) => (index * seconds) / length)
      .map((at) => svg("text", { x: percent(at), y: lanes.length * pitch + 10 }, time(at))));
  };
  byId("zoom").oninput = zoom;
  zoom();
}

async function linesOf(pass) {
  if (!pass) return [];
  const packed = Uint8Array.from(atob(pass.ir), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return (await new Response(stream).text()).trimEnd().split("\n");
}

/** "+12 step.dot, −3 arith.addf", the largest first. */
function opChanges(before, after) {
  return Object.keys({ ...before, ...after })
    .map((op) => [op, (after[op] ?? 0) - (before[op] ?? 0)])
    .filter(([, change]) => change)
    .sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]))
    .map(([op, change]) => `${change > 0 ? "+" : "−"}${Math.abs(change)} ${op}`)
    .join(", ");
}

/** Changed lines with three around them, in runs of one kind. */
function excerpts(lines, whole) {
  const signs = { same: "  ", added: "+ ", removed: "- " };
  const runs = [];
  lines.forEach(([kind, line], index) => {
    const around = lines.slice(Math.max(index - 3, 0), index + 4);
    if (!whole && around.every(([other]) => other === "same")) kind = "gap";
    if (runs.at(-1)?.kind !== kind) runs.push({ kind, lines: [] });
    runs.at(-1).lines.push((signs[kind] ?? "") + line);
  });
  return runs.map(({ kind, lines: run }) =>
    html("div", { class: kind }, kind === "gap" ? `  ⋯ ${run.length} lines as before` : run.join("\n")));
}

/** A pass that changed nothing has no IR of its own. */
const irAfter = (index) => report.passes.slice(0, index + 1).findLast((pass) => pass.ir);
let chosenPass = 0;

async function showPass(index) {
  chosenPass = index;
  const [before, after] = [irAfter(index - 1), irAfter(index)];
  const [old, fresh] = await Promise.all([linesOf(before), linesOf(after)]);
  if (index !== chosenPass) return;
  [...byId("pass-list").children].forEach((button, k) => button.classList.toggle("chosen", k === index));
  byId("pass-name").textContent = report.passes[index].name;
  byId("pass-summary").textContent = report.passes[index].summary;
  byId("pass-ops").textContent = opChanges(before?.ops ?? {}, after.ops);
  replace("ir", excerpts(compare(before ? old : fresh, fresh), !before || byId("whole").checked));
  byId("ir").scrollTo(0, 0);
}

function drawPasses() {
  const total = (pass) => Object.values(pass.ops).reduce((a, b) => a + b, 0);
  replace("pass-list", report.passes.map((pass, index) => {
    const button = html("button", { class: pass.ir ? "" : "idle" },
      html("span", {}, `${String(index).padStart(2, "0")} ${pass.name}`),
      html("small", {}, pass.ir ? `${total(pass)} ops` : "no change"));
    button.onclick = () => showPass(index);
    return button;
  }));
  byId("whole").onchange = () => showPass(chosenPass);
  showPass(Math.max(report.passes.findIndex(({ name }) => name === "differentiate"), 0));
}

byId("filter").oninput = byId("moments").onchange = drawTensors;
drawFigures();
drawTensors();
drawMemory();
drawTimeline();
drawPasses();

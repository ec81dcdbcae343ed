"use strict";
const model = JSON.parse(document.getElementById("model").textContent);
const form = document.querySelector("form");
const output = document.querySelector("output");
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

function spline(x, { knots, pieces }) {
  const piece = knots.findLastIndex((knot) => knot <= x);
  const powers = piece < 0 ? pieces[0].slice(0, 2) : pieces[piece];
  return sum(powers.map((coef, power) => coef * (x - knots[Math.max(piece, 0)]) ** power));
}

function column(part, values) {
  let x = values[part.at];
  if (Number.isNaN(x)) return NaN;
  if (part.levels) return Number(part.levels.includes(x));
  if (part.band) {
    const [low, high] = [part.band[0] ?? -Infinity, part.band[1] ?? Infinity];
    return Number(part.band[2] ? low < x && x <= high : low <= x && x < high);
  }
  const quantity = part.quantity;
  if (quantity) x = quantity.function ? Math[quantity.function](x + quantity.shift) : x ** quantity.power;
  return part.knots ? spline(x, part) : x;
}

function linearPredictor(cause, values, time) {
  return sum(model.terms.map((term, place) => {
    let x = term.parts.reduce((product, part) => product * column(part, values), 1);
    if (term.clip) x = Math.min(Math.max(x, term.clip[0]), term.clip[1]);
    const holds = (term.period[0] ?? -Infinity) < time && time <= (term.period[1] ?? Infinity);
    return holds && !Number.isNaN(x) ? cause.coef[place] * (x - term.centre) / term.scale : 0;
  }));
}

function baseline(hazards, time) {
  const edges = model.edges;
  const last = Math.max(edges.findIndex((edge) => edge >= time), 1);
  const share = (time - edges[last - 1]) / (edges[last] - edges[last - 1]);
  return hazards[last - 1] + share * (hazards[last] - hazards[last - 1]);
}

function predict(values, time) {
  if (model.causes[0].intercept) {
    const logOdds = sum(model.causes[0].intercept) + linearPredictor(model.causes[0], values, time);
    const risk = 1 / (1 + Math.exp(-logOdds));
    return { risk, survival: 1 - risk };
  }
  // A first interval of an instant holds the events at time zero.
  const end = model.edges[1] <= 1e-9 * model.end ? Math.max(time, model.edges[1]) : time;
  const edges = [...new Set([...model.edges, ...model.splits, end])].filter((edge) => edge <= end).sort((a, b) => a - b);
  const stratum = model.strata.reduce((number, [at, levels]) => number * levels + values[at], 0);
  const totals = [0, 0];
  let risk = 0;
  edges.slice(1).forEach((stop, interval) => {
    const [own, other = 0] = model.causes.map((cause) => {
      const hazards = cause.cumulative_hazard[stratum];
      const ratio = Math.exp(Math.min(linearPredictor(cause, values, stop), 300));
      return ratio * (baseline(hazards, stop) - baseline(hazards, edges[interval]));
    });
    if (own > 0) risk += Math.exp(-sum(totals)) * -Math.expm1(-own - other) * own / (own + other);
    totals[0] += own;
    totals[1] += other;
  });
  if (!model.subdistribution) return { risk, survival: Math.exp(-sum(totals)) };
  risk = -Math.expm1(-totals[0]);
  const ever = time < model.end ? predict(values, model.end).risk : risk;
  return { risk, survival: Math.max(Math.exp(-totals[1]), ever) - risk };
}

function update() {
  const problems = [];
  const lacking = [];
  const read = (id, { label, range, integer, required }) => {
    const input = document.getElementById(id);
    const text = input.value.trim();
    const value = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text) ? Number(text) : NaN;
    const wrong = Boolean(text && range && !(range[0] <= value && value <= range[1] && !(integer && value % 1)));
    input.setAttribute("aria-invalid", wrong);
    if (wrong) problems.push(`${label} must be a ${integer ? "whole " : ""}number from ${range[0]} to ${range[1]}.`);
    if (!text && required) lacking.push(label);
    return value;
  };
  const values = Object.fromEntries(model.fields.map((field) => [field.at, read(`covariate-${field.at}`, field)]));
  const time = read("time", { label: "Time", range: [0, model.end], required: true });
  if (lacking.length) problems.push(`Enter ${lacking.join(", ")}.`);
  const { risk, survival } = problems.length ? { risk: "", survival: "" } : predict(values, time);
  Object.assign(output.dataset, { risk, survival });
  const percent = (chance) => `${(100 * chance).toFixed(1)}%`;
  const free = model.causes.length > 1 ? `\nChance of neither that nor a competing event: ${percent(survival)}` : "";
  output.textContent = problems.join("\n") || `Risk of the event by ${time} ${output.dataset.unit}: ${percent(risk)}${free}`;
}

form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
update();

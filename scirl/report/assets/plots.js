// An answer beside the truth: the equation with its fit and residuals, or trajectories and networks.
const MATH_TAGS = new Set("mrow mi mn mo mtext mfrac msqrt mroot msub msup msubsup mover munder mtable mtr mtd".split(" "));
const SPLITS = { train: ["fitted rows", -1], test: ["held out", 0], ood: ["out of domain", 1] };
const STATES = { found: "found", modifiers: "other modifiers", missed: "missed", extra: "extra" };

function mathElement(tree) {
  if (typeof tree === "string") return tree;
  const [tag, attributes, ...children] = tree;
  // A browser sets no space in a product, and `sin` would run into the factor before it.
  const spacing = children[0] === "\u2062" ? { lspace: "0.09em", rspace: "0.09em" } : {};
  const kept = { mathvariant: attributes.mathvariant, ...spacing };
  return mathml(MATH_TAGS.has(tag) ? tag : "mrow", kept, children.map(mathElement));
}

// A column named dv_dt is a derivative.
function targetElement(name) {
  const symbol = (text) => mathml("mi", { class: text.length > 1 && "target" }, text);
  const differential = (text) => mathml("mrow", {}, mathml("mi", { mathvariant: "normal" }, "d"), symbol(text));
  const found = name.match(/^d([A-Za-z]\d*)_d([A-Za-z])$/);
  return found ? mathml("mfrac", {}, found.slice(1).map(differential)) : symbol(name);
}

function equationLine(label, target, expression, otherwise) {
  const part = (...children) => mathml("math", { displaystyle: "true" }, children);
  const sign = (text, place) => text && mathml("mo", { form: place ? "infix" : "prefix" }, text);
  const body = expression?.terms
    ? [
        part(targetElement(target), mathml("mo", { form: "infix" }, "=")),
        expression.terms.map(([text, tree], place) => part(sign(text, place), mathElement(tree))),
      ]
    : expression
      ? html("code", {}, `${target} = ${expression.text}`)
      : note(otherwise);
  return html("div", { class: "equation" }, html("span", {}, label), html("div", { title: expression?.text }, body));
}

function equationPlots(plot, truth) {
  const splits = Object.keys(SPLITS).filter((split) => plot.residuals[split]);
  const measured = (split) => truth.splits[split][0];
  const residuals = (split) => plot.residuals[split];
  const predicted = (split) => residuals(split).map((left, row) => (left == null ? null : measured(split)[row] - left));
  const dots = (x, y) =>
    splits.map((split) => ({ name: SPLITS[split][0], colour: SPLITS[split][1], style: "dots", x: x(split), y: y(split) }));
  const scatter = (chart) => chartFigure({ scatter: true, continuous: true, ...chart }, "plain");
  const input = (place) => (split) => truth.splits[split][place + 1];
  const charts = [scatter({ title: `Predicted ${truth.target}`, x: `measured ${truth.target}`, diagonal: true, series: dots(measured, predicted) })];
  const keys = dots(measured, measured);
  if (truth.inputs.length === 1) {
    const rows = splits.flatMap((split) => predicted(split).map((y, row) => [input(0)(split)[row], y])).sort((a, b) => a[0] - b[0]);
    keys.push({ name: "equation", colour: 2, style: "line", x: rows.map(([x]) => x), y: rows.map(([, y]) => y) });
    const series = [...dots(input(0), measured), keys.at(-1)];
    charts.unshift(scatter({ title: truth.target, x: truth.inputs[0], series, range: withMargin(splits.flatMap(measured), keys.at(-1).y) }));
  }
  charts.push(truth.inputs.map((name, place) => scatter({ title: `Residual along ${name}`, x: name, zeroLine: true, series: dots(input(place), residuals) })));
  const undefinedRows = splits.flatMap(residuals).filter((left) => left == null).length;
  return [
    html(
      "div",
      { class: "equations" },
      equationLine("Answer", truth.target, plot.equation, "It cannot be written as one expression. Its code is below."),
      truth.law && equationLine("True law", truth.target, truth.law),
    ),
    plot.note && html("p", { class: "callout warn" }, plot.note),
    legend(keys),
    html("div", { class: "plots" }, charts),
    note(
      "Constants are rounded, and negligible terms left out. A residual is measured minus predicted.",
      truth.thinned && ` Up to ${truth.thinned} evenly spaced rows of each split are drawn.`,
      truth.moreInputs > 0 && ` Not drawn: ${counted(truth.moreInputs, "more input")}.`,
      undefinedRows > 0 && ` The equation is not finite on ${counted(undefinedRows, "row")} of these.`,
      Object.keys(truth.splits).filter((split) => !plot.residuals[split]).map((split) => ` It fails on the ${split} rows.`),
    ),
  ];
}

// A prediction that runs away must not flatten the truth.
function withMargin(truth, predicted) {
  const [low, high] = extent(truth);
  const [lowest, highest] = extent([...truth, ...predicted]);
  const room = 2 * Math.max(high - low, Math.abs(high)) || Infinity;
  return [Math.max(lowest, low - room), Math.min(highest, high + room)];
}

function reactionPlots(plot, truth) {
  const styles = [{ name: "true", colour: -1, style: "broad" }, { name: "predicted", colour: 1, style: "dashed" }];
  const grid = html("div", { class: truth.species.length > 4 ? "plots small" : "plots few" });
  const failure = html("p", { class: "callout warn" }, "The answer could not be simulated in this experiment.");
  const show = (place) => {
    const { times, values } = truth.experiments[place];
    const predicted = plot.values[place];
    failure.hidden = Boolean(predicted);
    const chart = (title, column) => {
      const ys = [values[column], predicted?.[column] ?? []];
      const series = styles.map((style, side) => ({ ...style, x: times, y: ys[side] }));
      return chartFigure({ title, x: "", continuous: true, range: withMargin(...ys), series }, "plain");
    };
    grid.replaceChildren(...truth.species.map(chart));
  };
  return [
    html("div", { class: "bar" }, switcher("Experiment", truth.experiments.map(({ title }) => title), show), legend(styles)),
    failure,
    grid,
    note("Concentration against time.", truth.moreSpecies > 0 && ` Not drawn: ${truth.moreSpecies} more species, moving least.`),
    html("h4", {}, "Network"),
    networks(plot.network),
  ];
}

function networks({ reactions, counts, places }) {
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  // Several reactions may share their reactants and products, each with modifiers of its own.
  const modifiers = (variants) => variants.map((names) => names || "none").join(" | ");
  const row = ({ state, text, variants: [real, given] }) => {
    const own = state === "extra" ? given : real;
    const about = state === "modifiers" ? `modifiers: ${modifiers(given)}, in truth ${modifiers(real)}` : own.some(Boolean) && `modifiers: ${modifiers(own)}`;
    return html("li", {}, html("span", { class: `key ${state}` }, STATES[state]), html("code", {}, text), html("small", {}, about));
  };
  return [
    html("div", { class: "legend" }, Object.entries(STATES).map(([state, name]) => html("span", { class: `key ${state}` }, `${counts[state] ?? 0} ${name}`))),
    places ? html("div", { class: "networks" }, [0, 1].map((side) => network(reactions, places, side))) : total > 0 && note("The networks are too large to draw."),
    note("Reactions match by their reactants and products.", places && " A square is a reaction, and a dotted line comes from its modifier."),
    html(
      "details",
      { open: !places || total <= 8 },
      html("summary", {}, total > reactions.length ? `The first ${reactions.length} of ${counted(total, "reaction")}` : counted(total, "reaction")),
      html("ul", { class: "reactions" }, reactions.map(row)),
    ),
  ];
}

function network(reactions, places, side) {
  const title = ["True", "Predicted"][side];
  const zoom = Math.max(1, Math.sqrt((places.species.length + reactions.length) / 28));
  const [width, height] = [440 * zoom, places.species.length + reactions.length > 8 ? 300 * zoom : 190];
  const place = ([x, y]) => [44 + x * (width - 88), 20 + y * (height - 40)];
  const label = (name) => (name.length > 11 ? `${name.slice(0, 10)}…` : name);
  const species = new Map(places.species.map(([name, at]) => [name, { at: place(at), reach: [Math.max(11, 6 + 3.4 * label(name).length), 11] }]));
  // From the edge of one node to that of the other.
  const link = (from, to, kind) => {
    const [dx, dy] = [to.at[0] - from.at[0], to.at[1] - from.at[1]];
    const cut = ({ reach }) => Math.min((reach[0] + 2) / Math.abs(dx), (reach[1] + 2) / Math.abs(dy), 0.49);
    const [x1, y1] = [from.at[0] + dx * cut(from), from.at[1] + dy * cut(from)];
    const [x2, y2] = [to.at[0] - dx * cut(to), to.at[1] - dy * cut(to)];
    const turn = `translate(${x2} ${y2}) rotate(${(Math.atan2(dy, dx) * 180) / Math.PI})`;
    return [svg("line", { x1, y1, x2, y2, class: kind }), kind === "product" && svg("path", { d: "M1 0L-8 4V-4Z", transform: turn })];
  };
  const drawn = reactions.map((reaction, number) => {
    if (reaction.state === ["extra", "missed"][side]) return null;
    const node = { at: place(places.reactions[number]), reach: [2, 2] };
    return svg(
      "g",
      { class: reaction.state },
      svg("title", {}, `${reaction.text} (${STATES[reaction.state]})`),
      reaction.reactants.map((name) => link(species.get(name), node, "reactant")),
      reaction.products.map((name) => link(node, species.get(name), "product")),
      reaction.modifiers[side].map((name) => link(species.get(name), node, "modifier")),
      svg("rect", { x: node.at[0] - 4, y: node.at[1] - 4, width: 8, height: 8, rx: 1.5 }),
    );
  });
  const nodes = [...species].map(([name, { at: [x, y], reach: [half] }]) =>
    svg(
      "g",
      { class: "species" },
      svg("title", {}, name),
      svg("rect", { x: x - half, y: y - 11, width: 2 * half, height: 22, rx: 11 }),
      svg("text", { x, y: y + 4, "text-anchor": "middle" }, label(name)),
    ),
  );
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title} network` }, drawn, nodes);
  return html("figure", {}, html("figcaption", {}, html("b", {}, title)), picture);
}

function plotsOf(episode) {
  if (episode.plot == null) return html("p", { class: "callout" }, html("b", {}, "Not plotted. "), episode.unplotted);
  const plot = DATA.plots[episode.plot];
  return (plot.kind === "equations" ? equationPlots : reactionPlots)(plot, DATA.truths[plot.truth]);
}

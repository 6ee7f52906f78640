// Everything from the run becomes a text node or an attribute's value. Nothing is ever parsed as markup.
const DATA = JSON.parse(document.getElementById("data").textContent);

function builder(namespace) {
  return (tag, attributes = {}, ...children) => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (typeof value === "function") element.addEventListener(name, value);
      else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
    }
    for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
    return element;
  };
}
const html = builder("http://www.w3.org/1999/xhtml");
const svg = builder("http://www.w3.org/2000/svg");
const mathml = builder("http://www.w3.org/1998/Math/MathML");

const byId = (id) => document.getElementById(id);
const words = (name) => name.replaceAll("_", " ");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const note = (...text) => html("p", { class: "note" }, text);

function figure(value, digits = 4) {
  if (value == null) return "–";
  if (value >= 5e299) return "failed";
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e6)) return value.toExponential(digits - 2).replace(/\.?0*e\+?/, "e");
  return String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

// Buttons of which one is pressed. `show` gets its place.
function switcher(label, titles, show) {
  const choose = (chosen) => {
    buttons.forEach((button, place) => button.setAttribute("aria-pressed", place === chosen));
    show(chosen);
  };
  const buttons = titles.map((title, place) => html("button", { type: "button", click: () => choose(place) }, title));
  choose(0);
  return html("div", { class: "switcher", role: "group", "aria-label": label }, buttons);
}

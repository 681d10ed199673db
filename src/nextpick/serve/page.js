// Ids, names and reasons are users' text: they only ever go into textContent.
const RETRY_MS = 1000;
const TYPING_MS = 200;

const byId = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const option = (value) => element("option", { value, textContent: value });

let about = null; // the chosen model's facts, once they have come
let added = []; // the products in the cart, or taken just now

class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

async function call(path, body) {
  const token = byId("token").value.trim();
  if (/[^ -~]/.test(token)) throw new Refusal(401);
  const response = await fetch(path, {
    method: "POST",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: JSON.stringify({ ...body, model: byId("model").value || null }),
  });
  const text = await response.text();
  if (!response.ok) throw new Refusal(response.status, text.startsWith("{") ? JSON.parse(text).detail : text);
  // Integer ids can be too long for a JavaScript number.
  return JSON.parse(text, (key, value, raw) =>
    key === "item" && typeof value === "number" ? raw?.source ?? String(value) : value);
}

// A part of the page: `load` asks the server, and returns how to draw the answer. Only the latest answer is drawn.
function part(load, clear) {
  let latest = 0;
  let timer;
  async function run(turn) {
    try {
      const draw = await load();
      if (turn !== latest) return;
      byId("problem").textContent = "";
      draw();
    } catch (error) {
      if (turn !== latest) return;
      clear();
      if (report(error)) timer = setTimeout(run, RETRY_MS, turn);
    }
  }
  return (delay = 0) => {
    clearTimeout(timer);
    timer = setTimeout(run, delay, ++latest);
  };
}

// Says what went wrong, and returns whether it may pass by itself.
function report(error) {
  if (error.status === 401) {
    askForToken();
    return false;
  }
  const passing = !(error.status < 500);
  const reason = error.status ? error.message : "The server does not answer.";
  byId("problem").textContent = `There is no list. ${reason}${passing ? " Trying again…" : ""}`;
  return passing;
}

function askForToken() {
  byId("why").textContent = byId("token").value
    ? "That is not this server's access token. Try again."
    : "This page shows what customers bought, so it needs the access token. Whoever runs the server has it.";
  byId("problem").textContent = "";
  byId("login").hidden = false;
  byId("panes").hidden = true;
  byId("token").select();
}

// Keeps the focus at its place in a box whose buttons are replaced.
function fill(id, children) {
  const box = byId(id);
  const place = [...box.querySelectorAll("button")].indexOf(document.activeElement);
  box.replaceChildren(...children);
  if (place < 0) return;
  const buttons = box.querySelectorAll("button");
  (buttons[Math.min(place, buttons.length - 1)] ?? box).focus({ preventScroll: true });
}

function productButton({ item, name }) {
  return element("button", { textContent: name, title: item, onclick: () => setAdded([...added, { item, name }]) });
}

function line(first, last) {
  const row = element("div", { className: "line" });
  row.append(first, element("span", { textContent: last }));
  const entry = element("li");
  entry.append(row);
  return entry;
}

function pickRow({ item, name, score, reason }) {
  const label = item === null ? element("span", { textContent: "Nothing" }) : productButton({ item, name });
  const row = line(label, about.hasChances ? `${(100 * score).toPrecision(2 + (score > 0.1))}%` : score.toFixed(3));
  row.append(element("div", { className: "quiet", textContent: reason }));
  return row;
}

async function withNames(entries) {
  const names = await call("page/names", { items: entries.map(({ item }) => item ?? "-") });
  return entries.map((entry, at) => ({ ...entry, name: names[at] }));
}

function drawCustomer(customer) {
  const who = byId("who");
  who.className = customer?.known === false ? "alarm" : "quiet";
  if (!customer) who.textContent = "";
  else if (!customer.known) who.textContent = "This id is unknown, so the list is a newcomer's.";
  else who.textContent = `Events in their history: ${customer.events.toLocaleString()}. The latest come first.`;
  fill("past", (customer?.history ?? []).map((entry) => line(productButton(entry), `${entry.event} ${entry.when}`)));
}

function clearPicks() {
  fill("list", []);
  byId("relations").hidden = true;
  drawCustomer(null);
}

const showPicks = part(async () => {
  const user = byId("user").value.trim() || null;
  const items = added.map(({ item }) => item);
  const taken = about.takesCart ? { cart: items } : { history: items.map((item) => ({ item })) };
  const event = byId("event").hidden ? null : byId("event").value;
  const anchor = about.relatesItems && added.at(-1);
  const [answer, customer, related] = await Promise.all([
    call("recommend", { user, ...taken, event, explain: true }),
    user && call("page/customer", { user }),
    anchor && call("similar", { item: anchor.item }).then((found) => withNames(found.items)),
  ]);
  const picks = await withNames(answer.items);
  return () => {
    byId("about").textContent = `${about.task} model ${answer.model_id}`;
    drawCustomer(customer);
    fill("list", picks.map(pickRow));
    byId("anchor").textContent = anchor ? anchor.name : "";
    fill("related", (related || []).map(productButton));
    byId("relations").hidden = !related?.length;
  };
}, clearPicks);

const showProducts = part(async () => {
  const text = byId("search").value.trim();
  const { found, products } = await call("page/search", { text });
  return () => {
    const some = products.length < found ? `The ${products.length} best sellers of ` : "Found: ";
    byId("found").textContent = found ? some + found.toLocaleString() : "No product has these words.";
    fill("products", products.map(productButton));
  };
}, () => fill("products", []));

const showModel = part(async () => {
  const facts = await call("page/about");
  return () => {
    about = facts;
    byId("login").hidden = true;
    byId("panes").hidden = false;
    if (!byId("model").length) byId("model").append(...about.models.map(option));
    byId("model").hidden = about.models.length < 2;
    byId("event").replaceChildren(...about.events.map(option));
    byId("event").hidden = about.events.length < 2;
    byId("users").replaceChildren(...about.users.map(option));
    byId("added-title").textContent = about.takesCart ? "In the cart" : "Just now";
    byId("meaning").textContent = about.scoreMeans;
    showProducts();
    showPicks();
  };
}, clearPicks);

function setAdded(products) {
  added = products;
  byId("hint").hidden = added.length > 0;
  fill("added", added.map(({ name }, at) =>
    element("button", { textContent: name, title: "Remove", onclick: () => setAdded(added.toSpliced(at, 1)) })));
  if (about) showPicks();
}

// The list goes at once, so that it never stands under another customer's id.
function userChanged(delay) {
  clearPicks();
  if (about) showPicks(delay);
}

byId("user").oninput = () => userChanged(TYPING_MS);
byId("search").oninput = () => about && showProducts(TYPING_MS);
byId("event").onchange = () => showPicks();
byId("model").onchange = () => {
  clearPicks();
  showModel();
};
byId("another").onclick = () => {
  const users = about?.users ?? [];
  byId("user").value = users[(users.indexOf(byId("user").value) + 1) % users.length] ?? "";
  userChanged(0);
};
byId("clear").onclick = () => {
  byId("user").value = byId("search").value = "";
  clearPicks();
  setAdded([]);
  if (about) showProducts();
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  showModel();
};
showModel();

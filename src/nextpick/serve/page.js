// Ids, names and reasons are users' text: they only ever go into textContent.
const RETRY_MS = 1000;
const TYPING_MS = 200;
const WATCH_MS = 1000;
const TIMEOUT_MS = 5000;

const byId = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const option = (value) => element("option", { value, textContent: value });

let about = null; // the chosen model's facts, once they have come
let added = []; // the products in the cart, or taken just now
let visitor = null; // the id under which a newcomer's events were sent
let failed = null; // the part whose problem is shown

class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

// Without a `body`, it is a GET.
async function call(path, body) {
  const token = byId("token").value.trim();
  if (/[^ -~]/.test(token)) throw new Refusal(401);
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: body && JSON.stringify(path === "events" ? body : { ...body, model: byId("model").value || null }),
    signal: AbortSignal.timeout(TIMEOUT_MS),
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
      if (failed === show) byId("problem").textContent = "";
      draw();
    } catch (error) {
      if (turn !== latest) return;
      clear();
      failed = show;
      if (report(error)) timer = setTimeout(run, RETRY_MS, turn);
    }
  }
  function show(delay = 0) {
    show.cancel();
    timer = setTimeout(run, delay, latest);
  }
  show.cancel = () => {
    clearTimeout(timer);
    latest += 1;
  };
  return show;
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

// The second click of a double click may land on another button, since the first one moves them.
function button(textContent, title, act) {
  return element("button", { textContent, title, onclick: (click) => click.detail < 2 && act() });
}

function productButton({ item, name }) {
  const others = () => (about?.takesCart ? added.filter((product) => product.item !== item) : added);
  return button(name, item, () => setAdded([...others(), { item, name }]));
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
  const row = line(label, `${(100 * score).toPrecision(2 + (score > 0.1))}%`);
  row.append(element("div", { className: "quiet", textContent: reason }));
  if (about.sentEvent && item !== null) {
    const send = button(`Send a ${about.sentEvent}`, "It is kept in the journal", () => sendEvent(item, name));
    row.append(Object.assign(send, { className: "send" }));
  }
  return row;
}

async function sendEvent(item, name) {
  const user = byId("user").value.trim() || null;
  if (!user) visitor ??= `page-${Math.random().toString(36).slice(2)}`;
  try {
    await call("events", { events: [{ user, visitor, item, event: about.sentEvent, model_id: about.modelId }] });
    byId("sent").textContent = `Sent for ${user ?? "a new visitor"}: ${name}`;
    if (about) showPicks();
  } catch (error) {
    byId("sent").textContent = `Nothing was sent. ${error.status ? error.message : "The server does not answer."}`;
  }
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
  byId("picks").ariaBusy = false;
  byId("relations").hidden = true;
  drawCustomer(null);
}

const showPicks = part(async () => {
  byId("picks").ariaBusy = true;
  const user = byId("user").value.trim() || null;
  const items = added.map(({ item }) => item);
  const taken = about.takesCart ? { cart: items } : { history: items.map((item) => ({ item })) };
  const event = byId("event").hidden ? null : byId("event").value;
  const anchor = about.relatesItems && added.at(-1);
  const [answer, customer, related] = await Promise.all([
    call("recommend", { user, visitor, ...taken, event, explain: true }),
    user && call("page/customer", { user }),
    anchor && call("similar", { item: anchor.item, exclude: items }).then((found) => withNames(found.items)),
  ]);
  const picks = await withNames(answer.items);
  return () => {
    if (answer.model_id !== about.modelId) return readModel();
    byId("picks").ariaBusy = false;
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
  const facts = await call("page/about", {});
  return () => {
    about = facts;
    byId("about").textContent = `${about.task} model ${about.modelId}`;
    byId("login").hidden = true;
    byId("panes").hidden = false;
    if (!byId("model").length) byId("model").append(...about.models.map(option));
    byId("model").hidden = about.models.length < 2;
    const event = byId("event").value;
    byId("event").replaceChildren(...about.events.map(option));
    if (about.events.includes(event)) byId("event").value = event;
    byId("event").hidden = about.events.length < 2;
    byId("users").replaceChildren(...about.users.map(option));
    byId("added-title").textContent = about.takesCart ? "In the cart" : "Just now";
    byId("meaning").textContent = about.scoreMeans;
    showProducts();
    showPicks();
  };
}, clearPicks);

// Nothing of the old model stays meanwhile: its scores may mean something else, and a customer may have been erased.
function readModel() {
  about = null;
  if (failed !== showModel) byId("problem").textContent = "";
  showPicks.cancel();
  showProducts.cancel();
  clearPicks();
  byId("users").replaceChildren();
  byId("about").textContent = byId("meaning").textContent = "";
  showModel();
}

// Notices a new model, or a server that has stopped answering, while nobody touches the page.
async function watchModel() {
  const watched = about;
  try {
    const health = watched && (await call("health"));
    const served = health?.models[byId("model").value] ?? health;
    if (watched && watched === about && served.model_id !== about.modelId) readModel();
  } catch (error) {
    if (watched === about && !error.status) {
      failed = showModel;
      report(error);
      readModel();
    }
  }
  setTimeout(watchModel, WATCH_MS);
}

function setAdded(products, delay = 0) {
  added = products;
  byId("hint").hidden = added.length > 0;
  fill("added", added.map(({ name }, at) => button(name, "Remove", () => setAdded(added.toSpliced(at, 1)))));
  if (about) showPicks(delay);
}

// The list and the clicks go at once, so that neither stands under another customer's id.
function userChanged(delay) {
  visitor = null;
  byId("sent").textContent = "";
  clearPicks();
  setAdded([], delay);
}

byId("user").oninput = () => userChanged(TYPING_MS);
byId("search").oninput = () => about && showProducts(TYPING_MS);
byId("event").onchange = () => about && showPicks();
byId("model").onchange = () => {
  byId("event").replaceChildren();
  setAdded([]);
  readModel();
};
byId("another").onclick = () => {
  const users = about?.users ?? [];
  byId("user").value = users[(users.indexOf(byId("user").value) + 1) % users.length] ?? "";
  userChanged(0);
};
byId("clear").onclick = () => {
  byId("user").value = byId("search").value = "";
  userChanged(0);
  if (about) showProducts();
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  showModel();
};
showModel();
watchModel();

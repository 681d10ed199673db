// Ids, names and reasons are users' text: they only ever go into textContent.
const byId = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
let clicked = [], users = [], latest = 0;

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (byId("token").value) headers.Authorization = `Bearer ${byId("token").value}`;
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body) });
  // Integer ids can be too long for a JavaScript number.
  const answer = JSON.parse(await response.text(), (key, value, raw) =>
    key === "item" && typeof value === "number" ? raw?.source ?? String(value) : value);
  byId("login").hidden = response.status !== 401;
  byId("problem").textContent = response.ok ? "" : answer.detail;
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

const productButton = (item, name) =>
  element("button", { textContent: name, onclick: () => { clicked.push({ item, name }); refresh(); } });

async function refresh() {
  const turn = ++latest;
  byId("history").replaceChildren(...clicked.map(({ name }, at) =>
    element("button", { textContent: name, onclick: () => { clicked.splice(at, 1); refresh(); } })));
  const { items } = await call("recommend", {
    user: byId("user").value || null,
    history: clicked.map(({ item }) => ({ item })),
    event: byId("event").value || null,
    k: 12,
    explain: true,
  });
  const names = await call("page/names", items.slice(0, 100).map(({ item }) => item ?? "Nothing"));
  if (turn !== latest) return;
  byId("list").replaceChildren(...names.map((name, at) => {
    const { item, score, reason } = items[at], row = element("li");
    row.append(
      element("span", { className: "score", textContent: score.toFixed(3) }),
      item === null ? name : productButton(item, name),
      element("div", { className: "reason", textContent: reason }));
    return row;
  }));
}

async function start() {
  const samples = await call("page/samples"), names = await call("page/names", samples.items);
  users = samples.users;
  byId("task").textContent = samples.task;
  byId("users").replaceChildren(...users.map((value) => element("option", { value })));
  byId("event").replaceChildren(...samples.events.map((value) => element("option", { value, textContent: value })));
  byId("event").hidden = samples.events.length < 2;
  byId("products").replaceChildren(...samples.items.map((item, at) => productButton(item, names[at])));
  await refresh();
}

byId("user").onchange = byId("event").onchange = refresh;
byId("another").onclick = () => {
  byId("user").value = users[(users.indexOf(byId("user").value) + 1) % users.length];
  refresh();
};
byId("login").onsubmit = (event) => { event.preventDefault(); start(); };
start();

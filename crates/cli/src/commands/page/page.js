// Draws the fleet that page/mod.rs describes. Names and messages only ever become text nodes.

/**
 * @typedef {Record<string, number | undefined>} Amounts
 * @typedef {{object: string, message: string}} Case
 * @typedef {{heading: string, cause: string, next: string, needsPerson: boolean, cases: Case[]}} Problem
 * @typedef {{name: string, zone: number, state: string, room: Amounts, taken: Amounts}} Host
 * @typedef {{cluster: string, name: string, replicas: number, running: number, more: number | null, reason: string,
 *   size: Amounts}} Pool
 * @typedef {{name: string, pool: number, host: number, running: boolean}} Machine
 * @typedef {{hosts: number[], moves: {machine: number, action: string, host: number | null}[]}} Wave
 * @typedef {{headline: string, problems: Problem[], zones: {site: string, name: string}[], hosts: Host[], pools: Pool[],
 *   machines: Machine[], waves: Wave[]}} Fleet
 */

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Fleet} */
const fleet = JSON.parse(byId("data").textContent ?? "");
const search = /** @type {HTMLInputElement} */ (byId("search"));
const resource = /** @type {HTMLSelectElement} */ (byId("resource"));

/** The machines as they are in the wave that is shown. */
let machines = fleet.machines;
/** From 1. It is 0 before the first wave, and one more than there are after the last. */
let wave = 0;
/** @type {{button: HTMLElement, has: (pool: Pool) => boolean} | null} */
let choice = null;

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** Neighbouring pools get hues that are far apart. @param {number} pool */
function swatch(pool) {
  const element = make("i", "vm");
  element.style.setProperty("--hue", String((212 + pool * 137) % 360));
  return element;
}

/** @param {Machine} machine */
function describe(machine) {
  const pool = fleet.pools[machine.pool];
  const state = machine.running ? "" : ", not seen running";
  return `${machine.name} (${pool.cluster}/${pool.name}${state})`;
}

function drawProblems() {
  for (const problem of fleet.problems) {
    const heading = make("h2", "", (problem.needsPerson ? "! " : "") + problem.heading);
    const next = make("p", "next", `Next: ${problem.next}`);
    const card = make("article", problem.needsPerson ? "problem urgent" : "problem", heading, make("p", "", problem.cause), next);
    if (problem.cases.length > 1) {
      const list = make("ul", "");
      problem.cases.forEach((one) => list.append(make("li", "", `${one.object}: ${one.message}`)));
      card.append(make("details", "", make("summary", "", `All ${problem.cases.length}`), list));
    }
    byId("problems").append(card);
  }
  if (fleet.problems.length === 0) {
    byId("problems").append(make("p", "", "Nothing needs attention."));
  }
}

const marks = fleet.machines.map((machine, at) => {
  const mark = swatch(machine.pool);
  mark.addEventListener("pointerenter", () => {
    byId("detail").textContent = `${describe(machines[at])} on ${fleet.hosts[machines[at].host].name}`;
  });
  return mark;
});

const cards = fleet.hosts.map((host, at) => {
  const state = make("span", "state");
  const load = make("span", "load");
  const bar = make("div", "bar");
  const card = make("div", "host", make("p", "", make("span", "name", host.name), state, load), bar);
  card.tabIndex = at === 0 ? 0 : -1;
  card.addEventListener("focus", () => {
    const there = machines.filter((machine) => machine.host === at).map(describe);
    byId("detail").textContent = `${host.name}: ${there.join(", ") || "no machines"}`;
  });
  card.addEventListener("keydown", (event) => walk(event, at));
  return { card, state, load, bar };
});

/**
 * All hosts are one stop for Tab, and the arrow keys go through them.
 * @param {KeyboardEvent} event
 * @param {number} at
 */
function walk(event, at) {
  /** @type {Amounts} */
  const steps = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, Home: -at, End: cards.length - 1 - at };
  const step = steps[event.key];
  const next = step ? cards[at + step] : undefined;
  if (next) {
    event.preventDefault();
    cards[at].card.tabIndex = -1;
    next.card.tabIndex = 0;
    next.card.focus();
  }
}

function drawZones() {
  const grids = fleet.zones.map((zone, at) => {
    if (zone.site && zone.site !== fleet.zones[at - 1]?.site) {
      byId("map").append(make("h2", "", `Site ${zone.site}`));
    }
    const grid = make("div", "hosts");
    byId("map").append(make("h3", "", zone.name), grid);
    return grid;
  });
  fleet.hosts.forEach((host, at) => grids[host.zone].append(cards[at].card));
}

/** Fills each host's bar with its machines, to the size of the chosen resource. */
function drawMachines() {
  /** @param {Machine} machine */
  const size = (machine) => fleet.pools[machine.pool].size[resource.value] ?? 0;
  const others = fleet.hosts.map((host) => host.taken[resource.value] ?? 0);
  fleet.machines.forEach((machine) => (others[machine.host] -= size(machine)));
  const taken = others.map((amount) => Math.max(amount, 0));
  /** @param {number} amount @param {number} host */
  const percent = (amount, host) => (100 * amount) / (fleet.hosts[host].room[resource.value] ?? NaN);

  cards.forEach(({ bar }, host) => {
    const block = make("i", "others");
    block.style.width = `${percent(taken[host], host)}%`;
    bar.replaceChildren(...(taken[host] > 0 ? [block] : []));
  });
  machines.forEach((machine, at) => {
    // A host that cannot be read has no size, and shows its machines all the same.
    const isUnsized = Object.keys(fleet.hosts[machine.host].room).length === 0;
    if (size(machine) > 0 || isUnsized) {
      marks[at].style.width = isUnsized ? "12px" : `${percent(size(machine), machine.host)}%`;
      marks[at].classList.toggle("idle", !machine.running);
      cards[machine.host].bar.append(marks[at]);
      taken[machine.host] += size(machine);
    }
  });
  cards.forEach(({ load }, host) => {
    const share = percent(taken[host], host);
    load.textContent = Number.isFinite(share) ? `${Math.round(share)}%` : "";
  });
}

/** Lights up the machines that the search and the chosen cluster or pool have in common. */
function light() {
  const words = search.value.trim().toLowerCase();
  const isChoosing = words !== "" || choice !== null;
  /** @param {string} text */
  const matches = (text) => text.toLowerCase().includes(words);
  let count = 0;
  machines.forEach((machine, at) => {
    const isFound = matches(describe(machine)) || matches(fleet.hosts[machine.host].name);
    const isLit = isChoosing && isFound && (choice?.has(fleet.pools[machine.pool]) ?? true);
    marks[at].classList.toggle("lit", isLit);
    count += Number(isLit);
  });
  byId("map").classList.toggle("choosing", isChoosing);
  byId("matches").textContent = isChoosing ? `${count} of ${machines.length} machines` : "";
}

/**
 * @param {string} label
 * @param {(pool: Pool) => boolean} has
 */
function chooser(label, has) {
  const button = make("button", "", label);
  button.ariaPressed = "false";
  button.addEventListener("click", () => {
    const wasChosen = choice?.button === button;
    choice?.button.setAttribute("aria-pressed", "false");
    choice = wasChosen ? null : { button, has };
    button.ariaPressed = String(!wasChosen);
    light();
  });
  return button;
}

function drawPools() {
  fleet.pools.forEach((pool, at) => {
    if (pool.cluster !== fleet.pools[at - 1]?.cluster) {
      const cell = make("td", "", chooser(pool.cluster, (other) => other.cluster === pool.cluster));
      cell.setAttribute("colspan", "4");
      byId("pools").append(make("tr", "cluster", cell));
    }
    const name = make("td", "", swatch(at), chooser(pool.name, (other) => other === pool));
    const running = make("td", "", `${pool.running}/${pool.replicas}`);
    const more = make("td", "", pool.more === null ? "?" : `${pool.more} more`);
    const reason = make("td", pool.reason === "Placed" ? "" : "trouble", pool.reason);
    reason.title = pool.reason;
    byId("pools").append(make("tr", "", name, running, more, reason));
  });
}

/** Shows the fleet while a wave's hosts are empty. @param {number} wanted */
function showWave(wanted) {
  wave = Math.min(Math.max(wanted, 0), fleet.waves.length + 1);
  machines = fleet.machines.map((machine) => ({ ...machine }));
  const states = fleet.hosts.map((host) => host.state);
  fleet.waves.slice(0, wave).forEach(({ hosts, moves }, at) => {
    const isCurrent = at + 1 === wave;
    hosts.forEach((host) => (states[host] = isCurrent ? "patching" : "done"));
    for (const { machine, host } of moves) {
      machines[machine].host = host ?? machines[machine].host;
      machines[machine].running = host !== null || !isCurrent;
    }
  });
  cards.forEach(({ card, state }, host) => {
    state.textContent = states[host];
    card.classList.toggle("current", states[host] === "patching");
    card.classList.toggle("marked", !["", "patching", "done"].includes(states[host]));
  });
  byId("wave").textContent = wave === 0 ? "Before the first wave" : "After the last wave";
  const current = fleet.waves[wave - 1];
  if (current) {
    const down = current.moves.filter(({ action }) => action !== "Migrate");
    const named = down.map(({ machine, action }) => `${action} ${fleet.machines[machine].name}`);
    byId("wave").textContent = `Wave ${wave} of ${fleet.waves.length}`;
    byId("detail").textContent = [`Migrations: ${current.moves.length - down.length}`, ...named].join(". ");
  }
  drawMachines();
  light();
}

document.title = `Berth: ${fleet.headline}`;
byId("headline").textContent = fleet.headline;
const resources = new Set(["memory", ...fleet.hosts.flatMap((host) => Object.keys(host.room))]);
resources.forEach((name) => resource.add(new Option(name)));
resource.addEventListener("change", drawMachines);
search.addEventListener("input", light);
byId("stepper").hidden = fleet.waves.length === 0;
byId("previous").addEventListener("click", () => showWave(wave - 1));
byId("next").addEventListener("click", () => showWave(wave + 1));
drawProblems();
drawZones();
drawPools();
showWave(0);

// The executors that the console reaches, and the devices that reach it.

import { call } from "./api.js";
import { ask, attempt, close, show } from "./dialog.js";
import { badge, button, h, note } from "./dom.js";
import { heading, loading } from "./parts.js";
import { detail, moment, name, problem } from "./phrases.js";
import { now, read, status, t } from "./store.js";

const SVG = "http://www.w3.org/2000/svg";

/** The light border that a scanner needs, in modules. */
const QUIET_ZONE = 4;

export function setupView() {
  return [
    heading(t.setupTitle),
    executors(),
    devices(),
    h("p", { class: "quiet" }, t.keyStaysHere, t.space, h("code", {}, status.origin)),
  ];
}

function executors() {
  const { registry } = status;
  const rows = status.executors.map(({ did, host, claimed, problem: fault }) => {
    const isSlow = status.gaps.some((gap) => gap.executor === did && gap.is_slow);
    const state =
      fault || isSlow
        ? badge(t.notAnswering, "bad")
        : did
          ? badge(t.connected, "good")
          : badge(t.notNamed, "warn");
    return h(
      "li",
      { "data-key": host + did },
      h(
        "div",
        { class: "top" },
        h("span", {}, did && h("strong", {}, name(did)), " ", h("code", {}, host)),
        state,
      ),
      fault && problem(fault),
      claimed &&
        h(
          "div",
          { class: "top" },
          h("span", {}, t.saysItIs(name(claimed))),
          button(t.agree, {}, () => identify(host, claimed)),
        ),
    );
  });
  const hidden = status.out_of_reach.map((did) =>
    h(
      "li",
      { "data-key": did },
      h("div", { class: "top" }, h("strong", {}, name(did)), badge(t.noAddress, "warn")),
      h("p", { class: "quiet" }, t.noAddressHint),
    ),
  );
  const ofRegistry =
    registry &&
    (registry.problem || status.executors.every(({ did }) => did !== registry.registry)) &&
    h(
      "li",
      { "data-key": "registry" },
      h(
        "div",
        { class: "top" },
        h("strong", {}, t.registry),
        registry.problem ? badge(t.notAnswering, "bad") : badge(t.connected, "good"),
      ),
      detail(registry.problem?.reason),
    );
  return h(
    "section",
    { class: "card stack" },
    h("h3", {}, t.executors),
    (rows.length > 0 || hidden.length > 0 || registry) &&
      h("ul", { class: "rows" }, rows, hidden, ofRegistry),
    rows.length === 0 && h("p", { class: "quiet" }, t.onlyThisHome),
  );
}

/** @param {string} host @param {string} did */
function identify(host, did) {
  const body = () => [
    h("p", {}, t.identifyCauses),
    h("p", {}, h("code", {}, host), " = ", h("code", {}, did)),
  ];
  ask({ title: t.identifyTitle(name(did)), body, verb: t.agree }, () =>
    call("identify", { host, did }).then(close),
  );
}

function devices() {
  const known = read("devices");
  if (!known) return loading();
  const rows = known.devices.map(({ id, name, paired_at }) => {
    const label = `${name || t.device} · ${moment(paired_at)}`;
    const unpair = () =>
      ask(
        {
          title: t.unpairTitle,
          body: () => [h("p", {}, label), h("p", {}, t.unpairCauses)],
          verb: t.unpair,
          danger: true,
        },
        () => call("unpair", { id }).then(close),
      );
    return h(
      "li",
      { class: "top", "data-key": id },
      h("span", {}, label, " ", id === known.own && badge(t.thisDevice)),
      button(t.unpair, { class: "caution" }, unpair),
    );
  });
  const hint = known.own ? t.pairElsewhere : !known.url && t.startWithPhone;
  return h(
    "section",
    { class: "card stack" },
    h("h3", {}, t.devices),
    rows.length > 0 && h("ul", { class: "rows" }, rows),
    hint
      ? h("p", { class: "quiet" }, hint)
      : h(
          "div",
          {},
          button(t.pairDevice, { class: "primary" }, () => attempt(() => pair(known.devices.length))),
        ),
  );
}

/** @param {number} pairedBefore */
async function pair(pairedBefore) {
  const { link, rows, expires_at, fingerprint } = await call("offer");
  show(() => {
    if ((read("devices")?.devices.length ?? 0) > pairedBefore)
      return { title: t.pairDevice, body: [h("div", { role: "status" }, note("good", t.paired))] };
    if (now() > expires_at) return { title: t.pairDevice, body: [note("warn", t.codeExpired)] };
    const body = [
      h("p", {}, t.scanHint),
      qrCode(rows),
      h("p", {}, h("code", { id: "pairing-link" }, link)),
      fingerprint && h("p", { class: "quiet" }, t.fingerprintHint, t.space, h("code", {}, fingerprint)),
    ];
    return { title: t.pairDevice, body };
  });
}

/** @param {string[]} rows */
function qrCode(rows) {
  const [picture, modules] = [document.createElementNS(SVG, "svg"), document.createElementNS(SVG, "path")];
  const squares = rows.flatMap((row, y) =>
    [...row].map((module, x) => (module === "1" ? `M${x} ${y}h1v1h-1z` : "")),
  );
  const side = rows.length + 2 * QUIET_ZONE;
  modules.setAttribute("d", squares.join(""));
  const attributes = {
    class: "qr",
    role: "img",
    "aria-label": t.qrCode,
    viewBox: `${-QUIET_ZONE} ${-QUIET_ZONE} ${side} ${side}`,
  };
  for (const [name, value] of Object.entries(attributes)) picture.setAttribute(name, value);
  picture.append(modules);
  return picture;
}

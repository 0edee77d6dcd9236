// Slatewise's tracker: reports the items that came into view, clicks, actions and logins. See docs/tracker.md.
(() => {
  "use strict";
  if (window.slatewise?.flush) return;

  const script = document.currentScript;
  const LIST = "[data-sw-list]", ITEM = '[data-sw-item]:not([data-sw-item=""])';
  const FIRST_POSITION = 1; // the server puts its setting here
  const COOKIE = "slatewise_visitor", UNSENT = "slatewise.unsent.";
  const TICK_MS = 250, IN_VIEW_MS = 500;
  const MAX_UNSENT = 1000, MAX_ITEMS = 100, BATCH_CHARACTERS = 20000, KEEPALIVE_BYTES = 60000;

  const random = () =>
    Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => (256 + byte).toString(16).slice(1)).join("");
  const warn = (message) => console.warn("Slatewise:", message);
  const attempt = (task) => {
    try {
      return task();
    } catch (error) {
      warn(error);
    }
  };

  // Who: the account if the site has named one, or else the visitor. A cookie is the trace of an earlier consent.

  const remembered = attempt(() => document.cookie.match(`(?:^|; )${COOKIE}=(visitor-\\w+)`)?.[1]);
  let visitor = remembered ?? `visitor-${random()}`, consented = !!remembered, visitorIsKnown = consented;
  let account;

  function who() {
    visitorIsKnown ||= !account;
    return account ?? { user_id: visitor };
  }

  function identify(id, token) {
    if (id == null || id === "") return warn("identify needs a user's id");
    account = { user_id: String(id), token };
    if (token && (visitorIsKnown || consented)) log({ type: "identify", ...account, anonymous_id: visitor });
  }

  function reset() {
    account = undefined;
    newVisitor();
    if (consented) setCookie(365);
  }

  // The lists on the page begin anew, or their clicks would go on under the old id.
  function newVisitor() {
    [visitor, visitorIsKnown, lists, changed] = [`visitor-${random()}`, false, new WeakMap(), true];
  }

  function consent(given) {
    const withdrawn = consented && !given;
    consented = !!given;
    if (given || withdrawn) {
      setCookie(given ? 365 : 0);
      attempt(() => takeSaved(given));
    }
    if (withdrawn) newVisitor();
  }

  function setCookie(days) {
    const secure = location.protocol === "https:" ? "; Secure" : "";
    attempt(() => (document.cookie = `${COOKIE}=${visitor}; Path=/; Max-Age=${days * 86400}; SameSite=Lax${secure}`));
  }

  // When: by the server's clock. An event gets its time once, so that a repeat of it is the same event.

  let skew, clockOrigin, asking;
  const origin = () => Date.now() - performance.now();

  function knowsTime() {
    if (Math.abs(origin() - clockOrigin) > 5000) skew = undefined; // the clock was set, or the device slept
    return skew !== undefined;
  }

  function askTime() {
    return (asking ??= fetch(new URL("time", script.src))
      .then((response) => response.json())
      .then((serverTime) => ([skew, clockOrigin] = [serverTime - Date.now(), origin()]))
      .catch(retryLater)
      .then(() => (asking = undefined)));
  }

  // Delivery: an entry stays in `unsent` until the server has answered for it.

  const unsent = new Set(), sending = new Map(), savedAs = UNSENT + random();
  let retryAt = 0, failures = 0;

  function log(event, age = 0) {
    const local = !knowsTime();
    unsent.add({ local, event: { ...event, timestamp: Math.round(Date.now() - age + (local ? 0 : skew)) } });
    if (unsent.size > MAX_UNSENT) unsent.delete(unsent.values().next().value);
  }

  function retryLater(seconds) {
    retryAt = performance.now() + 1000 * (+seconds || Math.min(2 ** failures++, 60)) * (1 + Math.random() / 2);
  }

  // Only a page that may be closing does not wait for the time: `sent_at` lets the server correct it.
  async function flush() {
    if (!knowsTime() && !document.hidden) await askTime();
    return knowsTime() || document.hidden ? deliver() : !unsent.size;
  }

  function deliver() {
    const synced = knowsTime();
    let batch = [], size = 0;
    for (const entry of unsent) {
      if (sending.has(entry) || !(synced || entry.local)) continue;
      if (synced && entry.local) [entry.event.timestamp, entry.local] = [entry.event.timestamp + skew, false];
      batch.push(entry);
      if ((size += JSON.stringify(entry.event).length) > BATCH_CHARACTERS) {
        send(batch, synced);
        [batch, size] = [[], 0];
      }
    }
    if (batch.length) send(batch, synced);
    return Promise.all(sending.values()).then(() => !unsent.size);
  }

  function send(batch, synced) {
    const done = post(JSON.stringify(batch.map((entry) => entry.event)), synced)
      .then(() => batch.forEach((entry) => unsent.delete(entry)), retryLater)
      .then(() => {
        batch.forEach((entry) => sending.delete(entry));
        if (consented && !unsent.size) attempt(() => localStorage.removeItem(savedAs));
      });
    batch.forEach((entry) => sending.set(entry, done));
  }

  async function post(body, synced) {
    const url = new URL(`events?key=${script.dataset.key}${synced ? "" : `&sent_at=${Date.now()}`}`, script.src);
    const keepalive = new Blob([body]).size < KEEPALIVE_BYTES;
    const response = await fetch(url, { method: "POST", body, keepalive, credentials: "omit" });
    if (response.status >= 500 || [408, 429].includes(response.status)) throw response.headers.get("Retry-After");
    const { message, refused } = await response.json();
    failures = 0;
    if (!response.ok) warn(message);
    else refused.forEach(({ reason }) => warn(reason));
  }

  function leave() {
    reportViews(IN_VIEW_MS);
    discountHidden();
    if (navigator.onLine) deliver();
    // One that is on its way with `sent_at` would get another time if sent again, and count twice.
    const kept = [...unsent].filter((entry) => !(entry.local && sending.has(entry)));
    if (consented && kept.length) attempt(() => localStorage.setItem(savedAs, JSON.stringify(kept)));
  }

  function takeSaved(resend) {
    for (const name of Object.keys(localStorage).filter((name) => name.startsWith(UNSENT))) {
      const saved = localStorage.getItem(name);
      localStorage.removeItem(name);
      if (resend && name !== savedAs) JSON.parse(saved).forEach((entry) => unsent.add(entry));
    }
  }

  // Lists: each element's displays, and the items that are in view, with the time since when.

  const displays = new WeakMap(), inView = new Map();
  let lists = new WeakMap(), changed = true, frame;

  const watcher = new IntersectionObserver(noteViews, { threshold: [0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5] });

  function noteViews(entries) {
    for (const { target, intersectionRatio, intersectionRect: seen, boundingClientRect: whole } of entries) {
      const fits = Math.min(whole.width, innerWidth) * Math.min(whole.height, innerHeight);
      if (intersectionRatio < 0.5 && seen.width * seen.height <= fits / 2) inView.delete(target);
      else if (!inView.has(target)) inView.set(target, performance.now());
    }
  }

  // An item keeps the position that it first had, also when those above it are removed. Returns false
  // if the items no longer fit their places, which makes them a new list.
  function place(list, elements) {
    const placed = new Set();
    let previous = FIRST_POSITION - 1;
    for (const { dataset } of elements) {
      const id = dataset.swItem;
      if (placed.has(id)) continue;
      const given = parseInt(dataset.swPosition), known = list.positions.get(id);
      const position = given >= 0 ? given : (known ?? previous + 1);
      const moved = given >= 0 ? (known ?? given) !== given : position <= previous;
      if (list.begun && (moved || (list.items.get(position) ?? id) !== id)) return false;
      list.positions.set(id, (previous = position));
      list.items.set(position, id);
      placed.add(id);
    }
    return (list.begun = true);
  }

  function scan() {
    changed = false;
    for (const container of document.querySelectorAll(LIST)) {
      const elements = [...container.querySelectorAll(ITEM)].filter((one) => one.closest(LIST) === container);
      const { swList, swImpression } = container.dataset, name = `${swList} ${swImpression}`;
      let list = lists.get(container);
      if (list?.name !== name || !place(list, elements)) {
        list = { name, container, id: random(), positions: new Map(), items: new Map(), reported: new Map() };
        lists.set(container, list);
        place(list, elements);
      }
      for (const element of elements) {
        const item_id = element.dataset.swItem, known = displays.get(element);
        const impression_id = ranking(element, "impression") || list.id;
        if (known?.list === list && known.item_id === item_id && known.impression_id === impression_id) continue;
        displays.set(element, { list, item_id, impression_id });
        inView.delete(element);
        watcher.unobserve(element); // observing anew tells where it is now
        watcher.observe(element);
      }
    }
  }

  function reportViews(forMs) {
    if (changed) scan();
    const now = performance.now(), messages = new Map();
    const report = ({ age, event }) => log(event, age);
    for (const [element, since] of inView) {
      if (now - since < forMs) continue;
      inView.delete(element);
      watcher.unobserve(element);
      const { list, item_id, impression_id } = displays.get(element);
      // A list stays under the id that first saw it, also after a login.
      if (!list.reported.has(impression_id)) list.reported.set(impression_id, { user: who(), items: new Set() });
      const { user, items } = list.reported.get(impression_id);
      if (items.has(item_id)) continue;
      items.add(item_id);
      if (!messages.has(items)) {
        const { swList, swOrdered } = list.container.dataset;
        const model_version = ranking(element, "model") || undefined;
        const about = { surface: swList, model_version, ordered: swOrdered !== "false", fields: fields(list.container) };
        messages.set(items, { age: now - since, event: { type: "impression", ...user, impression_id, ...about, items: [] } });
      }
      const message = messages.get(items), position = list.positions.get(item_id);
      if (message.event.items.push({ item_id, position, fields: fields(element) }) === MAX_ITEMS) {
        report(message);
        messages.delete(items);
      }
    }
    messages.forEach(report);
  }

  // Not beyond the item's own list, which may stand inside another.
  const ranking = (element, name) => element.closest(`[data-sw-${name}],${LIST}`).getAttribute(`data-sw-${name}`);
  const fields = ({ dataset }) => attempt(() => dataset.swFields && JSON.parse(dataset.swFields)) || undefined;
  const isShown = (element) =>
    element.checkVisibility?.({ opacityProperty: true, visibilityProperty: true }) ?? element.isConnected;

  // An item in a hidden tab, or one that its style hides, is in view from no time yet.
  function discountHidden() {
    for (const [element, since] of inView) {
      inView.set(element, document.hidden || !isShown(element) ? Infinity : Math.min(since, performance.now()));
    }
  }

  function action(name, item, { revenue, event_id = random() } = {}) {
    log({ type: "action", ...who(), action: name, item_id: item, revenue, event_id });
    return flush();
  }

  function onClick({ target, button }) {
    const element = target.closest?.(ITEM), marked = target.closest?.("[data-sw-action]");
    const name = element?.contains(marked) ? marked.dataset.swAction : "click";
    if (!element || !name || button > 1) return;
    noteViews(watcher.takeRecords());
    scan();
    const display = element.closest(LIST) && displays.get(element);
    // Whoever clicks has seen the item and those around it, however briefly.
    discountHidden();
    if (display && !(inView.get(element) < Infinity)) inView.set(element, performance.now());
    reportViews(0);
    const impression_id = display?.impression_id, user = display?.list.reported.get(impression_id).user ?? who();
    const kind = name === "click" ? { type: name } : { type: "action", action: name, event_id: random() };
    log({ ...kind, ...user, item_id: element.dataset.swItem, impression_id });
    flush();
  }

  function tick() {
    discountHidden();
    reportViews(IN_VIEW_MS);
    if (performance.now() >= retryAt) knowsTime() ? deliver() : askTime();
  }

  window.slatewise = { action, consent, flush, identify, reset, userId: () => who().user_id };
  const { consent: given, user, token } = script.dataset;
  consent(given === undefined ? consented : given !== "false");
  if (user) identify(user, token);

  const attributeFilter = ["list", "impression", "item", "position"].map((name) => `data-sw-${name}`);
  // New items are watched from their first frame, since a click may come before the next tick.
  new MutationObserver((records) => {
    changed = true;
    if (records.some(({ target }) => target.closest?.(LIST) || target.querySelector(LIST))) {
      frame ||= requestAnimationFrame(() => ((frame = 0), scan()));
    }
  }).observe(document, { subtree: true, childList: true, attributeFilter });
  // In the capturing phase, so that the page's own handlers can neither stop a click nor change the list first.
  for (const type of ["click", "auxclick"]) addEventListener(type, onClick, true);
  addEventListener("pagehide", leave);
  addEventListener("online", () => (retryAt = 0));
  document.addEventListener("visibilitychange", () => document.hidden && leave());
  setInterval(tick, TICK_MS);
  tick();
})();

// The explorer's side in the browser. views/explorer/widget.py says which side owns what.

const KEYS = {
  c: "clear", n: "note", o: "value", s: "skip", u: "undo",
  j: "next", ArrowRight: "next", k: "previous", ArrowLeft: "previous",
  "/": "search", h: "highlight", t: "raw", v: "hideVerdict", ArrowDown: "scrollDown", ArrowUp: "scrollUp",
};
const REPEATING = ["next", "previous", "scrollDown", "scrollUp"];
// What a key may do with no row on screen. None of these saves anything.
const WITHOUT_A_ROW = ["next", "previous", "search", "note", "value"];
const AHEAD = 25, BEHIND = 3, ASKED_AT_ONCE = 6, CARDS_KEPT = 300; // transcripts
const IN_SIGHT = 120; // pixels from the window's edge, which hold little but toolbars and buttons
const BUSY_AFTER = 1000, SEARCH_PAUSE = 300, NOTE_PAUSE = 1500, SCORE_PAUSE = 300; // milliseconds

/**
 * Actions that the kernel has not confirmed. Labels and notes also wait in localStorage, to outlive a restart.
 * Each carries the time at which it was made, so that one which arrives late loses to a newer one in the file.
 */
class Outbox {
  constructor(model, changed) {
    this.model = model;
    this.changed = changed;
    this.waiting = new Map();
    this.prefix = `qakit-unsaved ${model.get("view").store} `;
    this.kernelAhead = -Infinity;
    this.latest = 0;
    this.lastEdited = new Map();
  }

  /** Times are by the kernel's clock, as the file's are. A message's delay only lowers this estimate. */
  setClock(kernelNow) {
    this.kernelAhead = Math.max(this.kernelAhead, kernelNow - Date.now());
  }

  slot(edit) {
    return `${this.prefix}${edit.kind} ${edit.kind === "label" ? edit.row.label_key : edit.row.key}`;
  }

  edits() {
    return [...this.waiting.values()].filter((action) => action.row);
  }

  /** Hold an action without sending it. A newer edit of the same thing replaces an older one. */
  keep(action) {
    const kept = { ...action, id: newId(), state: "draft" };
    if (kept.row) {
      const slot = this.slot(kept);
      // An undo outranks the edit that it takes back, and nothing that was done since in another explorer.
      kept.when = kept.isUndo ? this.lastEdited.get(slot) + 1 : Math.max(Date.now() + this.kernelAhead, this.latest + 1);
      this.latest = Math.max(this.latest, kept.when);
      this.lastEdited.set(slot, kept.when);
      for (const edit of this.edits()) if (this.slot(edit) === slot) this.waiting.delete(edit.id);
      attempt(() => {
        const isOlder = JSON.parse(localStorage.getItem(slot))?.when > kept.when;
        if (!isOlder) localStorage.setItem(slot, JSON.stringify(kept));
      });
    }
    this.waiting.set(kept.id, kept);
    return kept;
  }

  send(action) {
    this.flush();
    const { id } = this.keep(action);
    this.flush();
    return id;
  }

  retry() {
    for (const edit of this.edits()) {
      if (edit.state !== "failed") continue;
      this.waiting.delete(edit.id);
      const again = { ...edit, id: newId(), state: "draft", problem: "" };
      this.waiting.set(again.id, again);
    }
    this.flush();
  }

  flush() {
    for (const action of this.waiting.values()) {
      if (action.state !== "draft") continue;
      Object.assign(action, { state: "sent", sentAt: Date.now() });
      attempt(() => this.model.send({ ...action }));
      setTimeout(this.changed, BUSY_AFTER + 50);
    }
    this.changed();
  }

  resendLeftovers() {
    attempt(() => {
      const slots = Object.keys(localStorage).filter((slot) => slot.startsWith(this.prefix));
      for (const slot of slots) {
        const edit = JSON.parse(localStorage.getItem(slot));
        this.waiting.set(edit.id, { ...edit, state: "draft" });
      }
    });
    this.flush();
  }

  settle(outcomes) {
    for (const action of this.waiting.values()) {
      const outcome = outcomes[action.id];
      if (!outcome) continue;
      if (outcome === "failed" && action.row) {
        action.state = "failed";
        action.problem ||= this.model.get("problem");
        continue;
      }
      this.waiting.delete(action.id);
      if (outcome !== "done" || !action.row) continue;
      this.hasSaved = true;
      attempt(() => {
        const slot = this.slot(action);
        if (JSON.parse(localStorage.getItem(slot))?.when <= action.when) localStorage.removeItem(slot);
      });
    }
  }

  isBusy() {
    return [...this.waiting.values()].some((action) => action.state === "sent" && Date.now() - action.sentAt > BUSY_AFTER);
  }

  /** Return an entry as it will be once its edits are saved. */
  applied(entry) {
    const result = { ...entry };
    for (const { kind, row, value } of this.edits()) {
      if (kind === "label" && row.label_key === entry.label_key) result.own_label = value;
      if (kind === "note" && row.key === entry.key) result.note = value;
    }
    return result;
  }
}

function newId() {
  return Math.random().toString(36).slice(2);
}

/** Storage may be forbidden and the kernel gone. Either way the edit stays on screen, marked as unsaved. */
function attempt(work) {
  try {
    work();
  } catch (error) {
    console.warn("qakit:", error);
  }
}

function part(parent, name) {
  return parent.querySelector(`[data-part="${name}"]`);
}

/** Setting an attribute to the value that it has would still restyle the element. */
function mark(element, name, value) {
  if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
}

function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function fill(select, options, chosen) {
  const asJson = JSON.stringify(options);
  const isNew = select.filledWith !== asJson;
  const isTypedIn = document.activeElement === select;
  if (isNew) {
    select.replaceChildren(...options.map(([value, text]) => new Option(text, JSON.stringify(value))));
    select.filledWith = asJson;
  }
  // A late answer must not move a menu in which the user is typing.
  if (isTypedIn && !isNew) return;
  if (select.value !== JSON.stringify(chosen)) select.value = JSON.stringify(chosen);
}

function isInSight(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > IN_SIGHT && top < window.innerHeight - IN_SIGHT;
}

function identity({ task, key, label_key }) {
  return { task, key, label_key };
}

function counted(number, thing) {
  return `${number.toLocaleString("en")} ${thing}${number === 1 ? "" : "s"}`;
}

class Explorer {
  constructor(model, root) {
    this.model = model;
    this.root = root;
    this.main = part(root, "main");
    this.other = part(root, "other");
    this.outbox = new Outbox(model, () => this.drawSaving());
    this.cards = new Map();
    this.asked = new Set();
    this.history = [];
    this.listen();
    this.receiveView();
    this.outbox.resendLeftovers();
    if (this.outbox.edits().some((edit) => edit.kind === "label")) this.seek(-1);
  }

  button(name, parent = this.root) {
    return parent.querySelector(`[data-do="${name}"]`);
  }

  // What the kernel sends

  receiveView() {
    const view = this.model.get("view");
    const isNewList = view.serial !== this.view?.serial;
    this.outbox.setClock(view.now);
    // The row under half-typed text must not change. Leaving the field comes back here.
    const changesRow = isNewList || view.beside !== this.view.beside || view.look !== this.view.look;
    if (changesRow && this.isTypingOnRow()) return;
    this.outbox.settle(view.outcomes);
    if (view.look !== this.view?.look) {
      this.cards.clear();
      this.asked.clear();
    }
    const isMoved = isNewList || Boolean(view.outcomes[this.seeking]);
    if (isMoved) {
      this.place = this.reported = view.place;
      this.seeking = null;
    }
    // An answer to an earlier move may list other rows than those now on screen.
    const index = Math.min(this.place, view.found - 1) - view.start;
    if (isMoved || index in view.entries) this.listed = view;
    this.view = view;
    this.keepCards(this.model.get("first_cards"));
    this.drawControls();
    this.draw();
    this.askAhead();
    // Scoring a large frame is slow, so it waits for a pause and holds up no label.
    clearTimeout(this.scoreTimer);
    if (!view.is_scored) this.scoreTimer = setTimeout(() => attempt(() => this.model.send({ kind: "score" })), SCORE_PAUSE);
  }

  keepCards({ look, cards }) {
    if (look !== this.view.look) return;
    for (const [at, html] of Object.entries(cards)) this.cards.set(Number(at), html);
  }

  askAhead() {
    if (this.seeking) return;
    if (this.cards.size > CARDS_KEPT) {
      const listed = new Set(this.listed.entries.flatMap((entry) => [entry.at, entry.partner?.at]));
      for (const at of this.cards.keys()) if (!listed.has(at)) this.cards.delete(at);
      this.asked.clear();
    }
    const near = [];
    for (let step = 0; step <= AHEAD; step++) {
      near.push(this.entry(this.place + step));
      if (step && step <= BEHIND) near.push(this.entry(this.place - step));
    }
    if (this.view.queue) near.splice(1, 0, ...this.unlabelledAhead().slice(0, AHEAD).map((place) => this.entry(place)));
    const missing = near.flatMap((entry) => [entry?.at, entry?.partner?.at]).filter((at) => at !== undefined);
    const need = [...new Set(missing)].filter((at) => !this.cards.has(at) && !this.asked.has(at)).slice(0, ASKED_AT_ONCE);
    if (!need.length && this.reported === this.place) return;
    for (const at of need) this.asked.add(at);
    this.reported = this.place;
    this.outbox.send({ kind: "move", serial: this.view.serial, place: this.place, need });
  }

  entry(place) {
    return this.listed.entries[place - this.listed.start];
  }

  unlabelledAhead() {
    const places = this.listed.entries.map((_, index) => this.listed.start + index);
    return places.filter((place) => {
      const entry = this.entry(place);
      return place > this.place && entry.can_label && this.outbox.applied(entry).own_label === null;
    });
  }

  /** The place after the last row shows what is left to do. No label can land there. */
  isAtEnd() {
    return !this.seeking && this.view.found > 0 && this.place === this.view.found;
  }

  // Drawing

  draw() {
    const { view } = this;
    const entry = this.seeking ? undefined : this.entry(this.place);
    const waiting = "Waiting for the kernel…";
    this.drawCard(this.main, entry, view.found ? waiting : view.nothing);
    this.drawEnd();
    this.other.hidden = view.beside === null || !entry;
    this.drawCard(this.other, entry?.partner, entry?.partner ? waiting : "That run has no other row for this task.");
    this.drawList();
    const place = part(this.root, "place");
    if (document.activeElement !== place) place.value = Math.min(this.place + 1, view.found);
    this.button("previous").disabled = this.place <= 0;
    this.button("next").disabled = this.place >= view.found - (view.queue ? 0 : 1);
    this.button("highlight").disabled = !this.hits().length;
    if (this.button("undo")) this.button("undo").disabled = !this.history.length;
    this.drawSaving();
  }

  drawEnd() {
    const { left, queue } = this.view;
    const isCounted = !this.outbox.edits().some((edit) => edit.kind === "label");
    part(this.root, "end").hidden = !this.isAtEnd();
    part(this.main, "body").hidden = this.isAtEnd();
    if (!this.isAtEnd()) return;
    const count = left ? `You skipped ${counted(left, "row")}.` : "You have labelled every row.";
    write(part(this.root, "left"), `This is the end of the ${queue ? "queue" : "list"}. ${isCounted ? count : ""}`);
    this.button("skip", this.main).hidden = isCounted && !left;
  }

  /** `card.shown` is the row whose transcript is on screen. Only that row can get a label or a note. */
  drawCard(card, entry, instead) {
    const html = entry && this.cards.get(entry.at);
    const body = part(card, "body");
    const note = part(card, "note");
    const isSameRow = html && card.shown?.at === entry.at;
    card.shown = html ? this.outbox.applied(entry) : null;
    if (!html) {
      body.textContent = instead;
    } else if (!isSameRow || card.html !== html) {
      body.innerHTML = html; // from qakit's templates, which escape all text
      body.scrollTop = 0;
      this.reveal(body.querySelector('.qk-hit[data-kind="search"]'));
    }
    card.html = html;
    const canLabel = Boolean(card.shown?.can_label);
    if (!canLabel && card.contains(document.activeElement) && this.isTypingOnRow()) this.dropTyping();
    part(card, "labelling").hidden = !canLabel;
    if (!canLabel) return;
    const { own_label, about } = card.shown;
    this.drawChoices(card, own_label);
    this.button("clear", card).disabled = own_label === null;
    if (!isSameRow || document.activeElement !== note) note.value = card.shown.note;
    write(part(card, "about"), about.join("\n"));
  }

  drawChoices(card, own) {
    const { choices } = this.view;
    const box = part(card, "choices");
    // Choices are only ever added, so that a key keeps its meaning.
    for (const { value, text, key } of choices.slice(box.children.length)) {
      const button = part(this.root, "choice").content.firstElementChild.cloneNode(true);
      Object.assign(button.dataset, { do: key === "w" ? "wrong" : "label", value: JSON.stringify(value) });
      button.prepend(text);
      if (key && key !== text && card === this.main) write(button.lastElementChild, key);
      else button.lastElementChild.remove();
      box.append(button);
    }
    choices.forEach(({ value }, index) => mark(box.children[index], "aria-pressed", value === own));
    const typed = part(card, "value");
    if (typed && document.activeElement !== typed) typed.value = choices.some(({ value }) => value === own) ? "" : own;
  }

  drawList() {
    const list = part(this.root, "list");
    const { start, entries } = this.listed;
    const model = part(this.root, "entry").content.firstElementChild;
    while (list.children.length > entries.length) list.lastElementChild.remove();
    while (list.children.length < entries.length) list.append(model.cloneNode(true));
    entries.forEach((saved, index) => {
      const entry = this.outbox.applied(saved);
      const item = list.children[index];
      const label = entry.own_label;
      const sign = typeof label === "boolean" ? (label ? "✓" : "✗") : String(label ?? "").slice(0, 8);
      const [number, question, marks] = item.children;
      write(number, String(start + index + 1));
      write(marks, `${entry.note ? "✎" : ""}${sign}`);
      if (item.html !== entry.question_html) question.innerHTML = item.html = entry.question_html; // escaped by qakit
      const isHidden = this.view.hide_verdict;
      mark(item, "data-place", start + index);
      mark(item, "data-correct", isHidden ? "" : entry.correct);
      mark(item, "title", isHidden || !entry.verdict ? entry.question : `${entry.verdict}: ${entry.question}`);
      mark(item, "aria-selected", start + index === this.place);
    });
    const where = `${this.view.serial} ${start} ${this.place}`;
    const current = list.children[this.place - start];
    if (current && where !== this.scrolledTo) {
      const below = current.offsetTop - list.scrollTop;
      if (below < 0 || below > list.clientHeight * 0.8) list.scrollTop = current.offsetTop - list.clientHeight / 5;
    }
    this.scrolledTo = where;
  }

  drawControls() {
    const { view, root } = this;
    const menus = this.model.get("menus");
    const filters = part(root, "filters");
    this.selects ??= new Map();
    for (const { name, title, options, chosen } of menus.filters) {
      if (!this.selects.has(name)) {
        const label = document.createElement("label");
        const select = document.createElement("select");
        select.dataset.filter = name;
        select.setAttribute("aria-label", title);
        label.append(title, select);
        filters.append(label);
        this.selects.set(name, select);
      }
      fill(this.selects.get(name), options, chosen);
      this.selects.get(name).classList.toggle("qk-ex-chosen", chosen.length > 0);
    }
    fill(part(root, "further"), [[null, "Add a filter…"], ...menus.further], null);
    fill(part(root, "queue"), [[null, "none"], ...menus.queues], view.queue);
    fill(part(root, "beside"), [[null, "nothing"], ...menus.runs], view.beside);
    part(root, "further").hidden = !menus.further.length;
    part(root, "queue").parentElement.hidden = !menus.queues.length;
    part(root, "beside").parentElement.hidden = !menus.runs.length;
    this.button("findModes").hidden = !menus.lacks_modes;
    this.button("raw").setAttribute("aria-pressed", view.raw);
    this.button("hideVerdict")?.setAttribute("aria-pressed", view.hide_verdict);
    if (this.typedSearch === undefined) part(root, "search").value = view.search;
    write(part(root, "tally"), `of ${view.tally}`);
    Object.assign(part(root, "progress") ?? {}, { max: view.found || 1, value: view.labelled });
    if (this.status !== view.status) part(root, "status").innerHTML = this.status = view.status;
  }

  drawSaving() {
    const edits = this.outbox.edits();
    const failed = edits.filter((edit) => edit.state === "failed");
    const changes = `${counted(edits.length, "change")} not saved`;
    const isBusy = this.outbox.isBusy();
    let words = this.outbox.hasSaved ? "Saved" : "";
    if (edits.length) words = failed.length ? changes : `${changes} yet`;
    if (isBusy) words = `The kernel is busy or gone${edits.length ? `: ${words}` : ""}`;
    write(part(this.root, "saving"), words);
    part(this.root, "dropping").hidden = !this.isDropping;
    part(this.root, "saving").classList.toggle("qk-wrong", isBusy || failed.length > 0);
    this.button("retry").hidden = !failed.length;
    // The kernel clears its problem at the next action, which may be a mere request for more rows.
    this.problem = this.model.get("problem") || this.problem || "";
    part(this.root, "problem").textContent = this.problem || failed.at(-1)?.problem || "";
    part(this.root, "problem").hidden = !part(this.root, "problem").textContent;
  }

  hits() {
    const hits = [...this.root.querySelectorAll(".qk-hit")];
    const searched = hits.filter((hit) => hit.dataset.kind === "search");
    const rank = (hit) => (hit.matches('[data-quotes~="0"]') ? 0 : hit.dataset.quotes ? 1 : 2); // the cause's quote is 0
    return searched.length ? searched : hits.sort((a, b) => rank(a) - rank(b));
  }

  reveal(hit) {
    if (!hit) return;
    this.root.querySelector(".qk-hit.qk-current")?.classList.remove("qk-current");
    hit.classList.add("qk-current");
    // scrollIntoView would move the notebook too.
    const boxes = [];
    for (let box = hit.parentElement; !box.matches(".qk-ex-card"); box = box.parentElement) boxes.push(box);
    for (const box of boxes) if (box.tagName === "DETAILS") box.open = true;
    for (const box of boxes) {
      const below = hit.getBoundingClientRect().top - box.getBoundingClientRect().top;
      if (below < 0 || below > box.clientHeight - 40) box.scrollTop += below - box.clientHeight / 3;
    }
  }

  // What the user does

  go(place, last = this.view.found - 1) {
    this.seeking = null;
    this.place = Math.max(0, Math.min(place, last));
    this.draw();
    this.askAhead();
  }

  /** Move on by one row. A queue has an end to move on to. */
  step() {
    this.go(this.place + 1, this.view.found - (this.view.queue || this.isAtEnd() ? 0 : 1));
  }

  /** Ask the kernel for the first unlabelled row after this place. */
  seek(after) {
    this.seeking = this.outbox.send({ kind: "seek", serial: this.view.serial, after });
    this.reported = null;
    this.draw();
  }

  skip() {
    const { found } = this.view;
    const [next] = this.unlabelledAhead();
    if (this.isAtEnd()) this.seek(-1);
    else if (next !== undefined) this.go(next);
    else if (this.listed.start + this.listed.entries.length === found) this.go(found, found);
    else this.seek(this.place);
  }

  label(card, value) {
    const entry = card.shown;
    if (!entry?.can_label) return;
    const { serial, recorded_queue: queue, beside, skips_labelled } = this.view;
    const row = identity(entry);
    this.history.push({ row, value: entry.own_label, serial, place: this.place });
    this.outbox.send({ kind: "label", row, value, queue });
    if (value === null || beside !== null) this.draw();
    else if (skips_labelled) this.skip();
    else this.step();
  }

  undo() {
    const last = this.history.pop();
    if (!last) return;
    this.outbox.send({ kind: "label", row: last.row, value: last.value, isUndo: true });
    if (last.serial === this.view.serial) this.go(last.place);
    else this.draw();
  }

  typeInto(card, name) {
    if (!part(card, name)) return; // only a column's labels can be typed
    if (card.shown?.can_label) part(card, name).focus({ preventScroll: true });
    else this.dropTyping();
  }

  /** Text that has no field to go to must not act as keys, even if a row arrives in the middle of it. */
  dropTyping(isDropping = true) {
    this.isDropping = isDropping;
    this.focus();
    this.drawSaving();
  }

  perform(name, card) {
    const toggle = (setting) => this.outbox.send({ kind: "set", name: setting, value: !this.view[setting] });
    const actions = {
      clear: () => card.shown?.own_label !== null && this.label(card, null),
      note: () => this.typeInto(card, "note"),
      value: () => this.typeInto(card, "value"),
      next: () => this.step(),
      previous: () => this.go(this.place - 1),
      skip: () => this.skip(),
      undo: () => this.undo(),
      search: () => part(this.root, "search").focus(),
      highlight: () => {
        const hits = this.hits();
        this.reveal(hits[(hits.findIndex((hit) => hit.matches(".qk-current")) + 1) % hits.length]);
      },
      scrollDown: () => part(card, "body").scrollBy(0, 80),
      scrollUp: () => part(card, "body").scrollBy(0, -80),
      raw: () => toggle("raw"),
      hideVerdict: () => toggle("hide_verdict"),
      findModes: () => this.outbox.send({ kind: "find_modes" }),
      carryOver: () => this.outbox.send({ kind: "carry_over" }),
      retry: () => this.outbox.retry(),
    };
    this.problem = "";
    actions[name]();
  }

  focus() {
    this.root.focus({ preventScroll: true });
  }

  isTypingOnRow() {
    return this.root.contains(document.activeElement) && document.activeElement.matches(".qk-ex-card input");
  }

  /** A key acts only on a row that the user can see. If only the controls are in sight, it brings the row there. */
  press({ key, repeat }) {
    if (!isInSight(this.root)) return;
    if (key !== "/" && !isInSight(this.main)) return this.main.scrollIntoView({ block: "nearest" });
    const choice = this.view.choices.find((each) => each.key === key.toLowerCase());
    const name = KEYS[key] ?? KEYS[key.toLowerCase()];
    if (repeat && !REPEATING.includes(name)) return;
    const mayAct = this.main.shown || WITHOUT_A_ROW.includes(name) || (this.isAtEnd() && ["skip", "undo"].includes(name));
    if (choice) this.label(this.main, choice.value);
    else if (this.view.is_scale && /^\d$/.test(key)) this.label(this.main, this.asValue(key));
    else if (name && mayAct) this.perform(name, this.main);
  }

  onKey(event) {
    const inField = event.target.matches("input, select");
    const isCommand = event.ctrlKey || event.metaKey;
    // JupyterLab hears keys before we do, and leaves them alone only if their target has this attribute.
    event.target.toggleAttribute("data-lm-suppress-shortcuts", inField || !isCommand);
    if (event.type === "keyup" || (isCommand && !inField)) return;
    event.stopPropagation();
    if (event.isComposing || event.altKey) return;
    const endsTyping = ["Enter", "Escape"].includes(event.key);
    this.isTypingInMenu = event.target.matches("select");
    if (inField) {
      if (!endsTyping) return;
      event.preventDefault();
      if (event.key === "Enter" && event.target.dataset.part === "value") this.labelAsTyped(event.target);
      else this.focus();
    } else if (this.isDropping) {
      event.preventDefault();
      if (endsTyping) this.dropTyping(false);
    } else if (event.key === "Escape") {
      this.root.blur();
      this.root.closest(".jp-Cell")?.focus({ preventScroll: true });
    } else if (event.key in KEYS || /^\w$/.test(event.key)) {
      event.preventDefault();
      this.focus(); // whatever has the focus may be redrawn, and the next key would then go to Jupyter
      this.press(event);
    }
  }

  labelAsTyped(field) {
    if (!field.reportValidity()) return;
    const text = field.value.trim();
    this.focus();
    if (text) this.label(field.closest(".qk-ex-card"), this.asValue(text));
  }

  /** Return typed text as a value of the column. "Sound" is the choice "sound". */
  asValue(text) {
    if (part(this.main, "value").type === "number") return Number(text);
    const known = [...this.view.choices, ...this.outbox.edits().filter((edit) => edit.kind === "label")];
    return known.find(({ value }) => value?.toLowerCase() === text.toLowerCase())?.value ?? text;
  }

  onClick({ target }) {
    if (target.closest("input, select, label, a")) return;
    this.focus();
    const card = target.closest(".qk-ex-card");
    const { do: name, value } = target.closest("[data-do]")?.dataset ?? {};
    const place = target.closest(".qk-ex-entry")?.dataset.place;
    const quote = target.closest(".qk-quote")?.dataset.quote;
    if (value) this.label(card, JSON.parse(value));
    else if (name) this.perform(name, card);
    if (place) this.go(Number(place));
    if (quote) this.reveal(card.querySelector(`.qk-hit[data-quotes~="${quote}"]`));
  }

  onInput({ target }) {
    const entry = target.closest(".qk-ex-card")?.shown;
    if (target.dataset.part === "note" && entry) {
      this.outbox.keep({ kind: "note", row: identity(entry), value: target.value.toWellFormed?.() ?? target.value });
      clearTimeout(this.noteTimer);
      this.noteTimer = setTimeout(() => this.outbox.flush(), NOTE_PAUSE);
      this.drawSaving();
    } else if (target.dataset.part === "search") {
      this.typedSearch = target.value;
      clearTimeout(this.searchTimer);
      this.searchTimer = setTimeout(() => this.outbox.send({ kind: "search", value: target.value }), SEARCH_PAUSE);
    }
  }

  onChange({ target }) {
    const name = target.dataset.part;
    if (name === "place") this.go(Math.trunc(Number(target.value)) - 1);
    if (target.tagName !== "SELECT") return;
    const value = JSON.parse(target.value);
    this.problem = "";
    if (!name) this.outbox.send({ kind: "choose", name: target.dataset.filter, value });
    else if (name !== "further") this.outbox.send({ kind: "set", name, value });
    // A menu changes at the first letter of a name, and the other letters are still to come.
    if (this.isTypingInMenu) return;
    this.focus();
    this.addFilter();
  }

  addFilter() {
    const menu = part(this.root, "further");
    if (menu.selectedIndex > 0) this.outbox.send({ kind: "add_filter", value: JSON.parse(menu.value) });
    menu.selectedIndex = 0;
  }

  listen() {
    const { root } = this;
    for (const type of ["keydown", "keyup"]) root.addEventListener(type, (event) => this.onKey(event));
    root.addEventListener("pointerdown", () => {
      this.isTypingInMenu = this.isDropping = false;
      this.drawSaving();
    });
    root.addEventListener("click", (event) => this.onClick(event));
    root.addEventListener("input", (event) => this.onInput(event));
    root.addEventListener("change", (event) => this.onChange(event));
    root.addEventListener("focusin", ({ target }) => target.setAttribute("data-lm-suppress-shortcuts", ""));
    root.addEventListener("focusout", ({ target }) => {
      if (target.matches("select")) this.isTypingInMenu = false;
      if (target.dataset.part === "further") this.addFilter();
      if (!target.matches(".qk-ex-card input")) return;
      this.outbox.flush();
      setTimeout(() => this.receiveView());
    });
  }
}

function render({ model, el }) {
  const root = document.createElement("div");
  root.className = "qk-ex";
  root.tabIndex = 0;
  root.innerHTML = model.get("shell");
  el.classList.add("qk-ex-host");
  el.append(root);
  if (!model.get("view").entries) {
    root.textContent = model.get("problem");
    return;
  }
  const explorer = new Explorer(model, root);
  model.on("change:view", () => explorer.receiveView());
  model.on("change:problem", () => {
    explorer.outbox.settle(explorer.view.outcomes);
    explorer.drawSaving();
  });
  model.on("msg:custom", (cards) => {
    explorer.keepCards(cards);
    explorer.draw();
  });
}

export default { render };

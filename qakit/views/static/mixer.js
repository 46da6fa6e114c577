// The mixer's controls. The kernel holds the weights and renders everything below them.

const AUDIT_PAUSE_MS = 500;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A slider's range suits its weight: a penalty on each token is thousands of times smaller than 1.
function fit(slider, scale, weight) {
  const size = Math.abs(weight);
  const isUsual = size === 0 || (size >= 0.05 && size <= 1);
  const reach = isUsual ? 1 : 10 ** Math.ceil(Math.log10(2 * size));
  Object.assign(slider, { min: -reach, max: reach, step: (reach / 100).toPrecision(1), value: weight });
  scale.textContent = `±${reach}`;
}

// The box holds the weight exactly. The slider only shows it, until it is moved.
function weightRow({ name, weight }, weigh) {
  const slider = element("input", { type: "range", ariaLabel: name });
  const box = element("input", { type: "text", ariaLabel: `Weight of ${name}`, value: weight });
  const scale = element("small", { className: "qk-note", title: "The slider's range. Type a weight to go beyond it" });
  let current = weight;
  const change = (value) => {
    current = value;
    box.setCustomValidity("");
    weigh(name, value);
  };
  fit(slider, scale, weight);
  slider.addEventListener("input", () => {
    box.value = Number(slider.valueAsNumber.toPrecision(12));
    change(Number(box.value));
  });
  box.addEventListener("input", () => {
    const typed = box.value.trim() ? Number(box.value) : Number.NaN;
    if (Number.isFinite(typed)) {
      fit(slider, scale, typed);
      change(typed);
    } else {
      box.setCustomValidity(`Type a number, such as 0.125. The weight is still ${current}.`);
    }
  });
  box.addEventListener("change", () => box.reportValidity());
  const row = element("div", { className: "mixer-weight" }, element("span", {}, name), slider, scale, box);
  const show = (value) => {
    if (value === current || row.contains(document.activeElement)) return;
    current = value;
    box.value = value;
    box.setCustomValidity("");
    fit(slider, scale, value);
  };
  return { row, show };
}

function render({ model, el }) {
  const menu = element("select", { ariaLabel: "Rubric" });
  const reset = element("button", { type: "button", title: "Go back to the frame's weights" }, "Reset");
  const sliders = element("div", {});
  const choice = element("div", { className: "mixer-choice" }, "Rubric", menu, reset);
  const controls = element("div", { className: "qk-controls" }, choice, sliders);
  const problem = element("div", { className: "qk-error", role: "alert" });
  const waiting = element("div", { className: "mixer-waiting", ariaLive: "polite" });
  const results = element("div", { className: "mixer-results" });
  const root = element("div", { className: "mixer" }, controls, problem, waiting, results);
  el.append(root);
  // JupyterLab takes the arrows and Enter for itself, unless the focused element itself says not to.
  root.addEventListener("focusin", ({ target }) => target.setAttribute("data-lm-suppress-shortcuts", "true"));

  let shown = null;
  let rows = [];
  let timer;
  let unanswered = null; // the id of the latest change, until the results are for it

  // Each change is sent at once. The audit takes a moment, so it waits until the weights are at rest.
  function send(action) {
    const id = String(Math.random());
    unanswered = id;
    drawStaleness();
    model.send({ ...action, id });
    clearTimeout(timer);
    timer = setTimeout(() => model.send({ kind: "audit", mix: action.mix, id }), AUDIT_PAUSE_MS);
  }

  function drawStaleness() {
    const isStale = unanswered !== null;
    root.classList.toggle("mixer-stale", isStale);
    waiting.textContent = isStale ? "Out of date: these results are for earlier weights." : "";
    results.querySelector("[data-copy]")?.toggleAttribute("disabled", isStale);
  }

  function buildRows(weights) {
    const mix = shown;
    rows = weights.map((each) => weightRow(each, (name, weight) => send({ kind: "weigh", mix, name, weight })));
    sliders.replaceChildren(...rows.map(({ row }) => row));
  }

  function drawControls() {
    const { rubrics, chosen, sliders: weights, id } = model.get("_controls");
    if (unanswered !== null && id !== unanswered) return; // the answer to an earlier change must not move a slider back
    unanswered = null;
    drawStaleness();
    controls.hidden = rubrics.length === 0;
    if (chosen !== shown) {
      shown = chosen;
      menu.replaceChildren(...rubrics.map((title) => element("option", {}, title)));
      menu.selectedIndex = chosen;
      buildRows(weights);
    }
    for (const [at, { weight }] of weights.entries()) rows[at].show(weight);
  }

  function drawResults() {
    results.innerHTML = model.get("_results");
    problem.textContent = model.get("problem");
    problem.hidden = !problem.textContent;
    drawStaleness();
  }

  menu.addEventListener("change", () => send({ kind: "choose", mix: menu.selectedIndex }));
  reset.addEventListener("click", () => {
    buildRows(model.get("_controls").sliders.map(({ name, start }) => ({ name, weight: start })));
    send({ kind: "reset", mix: shown });
  });
  results.addEventListener("click", async ({ target }) => {
    if (!target.matches("[data-copy]")) return;
    const code = results.querySelector(".mixer-code code");
    getSelection().selectAllChildren(code);
    // A page served over plain http has no clipboard, and there the selection has to do.
    await navigator.clipboard?.writeText(code.textContent);
    target.textContent = navigator.clipboard ? "Copied" : "Selected";
  });
  model.on("change:_controls", drawControls);
  model.on("change:_results", drawResults);
  model.on("change:problem", drawResults);
  drawControls();
  drawResults();
}

export default { render };

const TYPING_PAUSE = 200; // milliseconds
const PATIENCE = 1000; // milliseconds, after which a kernel that has not answered is called busy

function element(className, text) {
  return Object.assign(document.createElement("div"), { className, textContent: text });
}

// The browser keeps a copy of what the kernel has not saved yet, since a busy kernel may be restarted.
function unsaved(key, method, ...text) {
  try {
    return localStorage[method](key, ...text);
  } catch {
    return null; // a sandboxed output has no storage
  }
}

// Replace HTML, and keep what was unfolded, scrolled to and focused.
function redraw(place, html) {
  const named = () => [...place.querySelectorAll("[data-name]")];
  const identity = (control) => ["type", "row", "label", "version"].map((name) => control.dataset[name]).join();
  const before = new Map(named().map((part) => [part.dataset.name, [part.open, part.scrollTop]]));
  const focused = place.contains(document.activeElement) && identity(document.activeElement);
  place.innerHTML = html;
  for (const part of named().filter((each) => before.has(each.dataset.name))) {
    [part.open, part.scrollTop] = before.get(part.dataset.name);
  }
  [...place.querySelectorAll("[data-type]")].find((each) => identity(each) === focused)?.focus({ preventScroll: true });
}

function render({ model, el }) {
  const root = element("qk-tuner", "");
  root.innerHTML = model.get("shell");
  el.append(root);
  const part = (name) => root.querySelector(`[data-part="${name}"]`);
  const box = root.querySelector("textarea");
  let edit = null; // names the latest typing, until the kernel has answered it
  let timer = null;
  let stopping = null; // the job and the button of a Cancel or Abandon, until the kernel has answered it

  function send(action) {
    clearTimeout(timer);
    // Without typing of its own the box may be behind the kernel, as just after Restore.
    model.send(edit ? { ...action, prompt: box.value, edit } : action);
  }

  function typed() {
    edit = String(Math.random());
    unsaved(box.dataset.name, "setItem", box.value);
    part("saved").textContent = "Not saved yet";
    clearTimeout(timer);
    timer = setTimeout(() => send({ type: "draft" }), TYPING_PAUSE);
  }

  function showDraft() {
    const draft = model.get("draft");
    if (edit && draft.edit !== edit) return;
    if (edit && draft.saved) unsaved(box.dataset.name, "removeItem");
    edit = null;
    if (box.value !== draft.text) box.value = draft.text;
    part("saved").textContent = draft.saved ? "Saved" : "Not saved";
    part("warnings").replaceChildren(...draft.warnings.map((text) => element("qk-error", text)));
  }

  // Lines are updated in place, or a click on Cancel could fall between two redraws.
  function showJobs() {
    const jobs = model.get("jobs");
    const lines = part("jobs");
    while (lines.children.length > jobs.length) lines.lastElementChild.remove();
    while (lines.children.length < jobs.length) lines.append(root.querySelector("template").content.cloneNode(true));
    jobs.forEach((job, at) => {
      const [button, bar, text] = lines.children[at].children;
      lines.children[at].classList.toggle("qk-error", job.failed);
      button.hidden = bar.hidden = !job.button;
      Object.assign(button.dataset, { job: job.id, type: job.button?.toLowerCase() });
      button.disabled = isUnanswered(job);
      if (button.textContent !== job.button) button.textContent = job.button;
      bar.value = job.share;
      text.textContent = job.text;
    });
    part("unheard").hidden = !(jobs.some(isUnanswered) && stopping.isLate);
  }

  function isUnanswered(job) {
    return job.id === stopping?.job && job.button === stopping.button;
  }

  function awaitStop(button) {
    const click = (stopping = { job: button.dataset.job, button: button.textContent });
    showJobs();
    setTimeout(() => {
      click.isLate = true;
      showJobs();
    }, PATIENCE);
  }

  const views = {
    draft: showDraft,
    jobs: showJobs,
    calls: () => (part("calls").textContent = model.get("calls")),
    suggest_calls: () => (part("suggest_calls").textContent = model.get("suggest_calls")),
    results: () => redraw(part("results"), model.get("results")),
    can_start: () => root.querySelectorAll("[data-starts]").forEach((each) => (each.disabled = !model.get("can_start"))),
    problem: () => {
      const problem = model.get("problem");
      part("problem").replaceChildren(...(problem ? [element("qk-error", problem)] : []));
    },
  };
  for (const [name, show] of Object.entries(views)) {
    model.on(`change:${name}`, show);
    show();
  }

  const left = unsaved(box.dataset.name, "getItem");
  if (left !== null) {
    box.value = left;
    typed();
  }
  box.addEventListener("input", typed);
  box.addEventListener("blur", () => edit && send({ type: "draft" }));
  // JupyterLab looks for this mark on the focused element before it runs a shortcut.
  root.addEventListener("focusin", ({ target }) => target.setAttribute("data-lm-suppress-shortcuts", "true"));
  root.addEventListener("keydown", (event) => event.stopPropagation());
  root.addEventListener("change", ({ target }) => {
    if (target.matches("select")) send({ type: target.dataset.type, version: target.value });
  });
  root.addEventListener("click", (event) => {
    const button = event.target.closest("button[data-type]");
    if (!button || event.detail > 1) return; // a double click on Cancel must not abandon paid calls
    send({ ...button.dataset });
    if (button.dataset.job) awaitStop(button);
    if (button.dataset.type === "edit") box.focus();
  });
}

export default { render };

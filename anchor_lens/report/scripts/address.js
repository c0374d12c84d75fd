// The view is the address, as in #examples?layer=19&grade=incorrect. Controls only change the address, and everything
// is drawn from it, so Back, a reload and a pasted link cannot disagree with what is shown.
const FIGURE_SETTINGS = ["hide", "controls", "smoothing"];
const view = { section: "", settings: new URLSearchParams() };
const drawers = [];

function parseAddress(hash) {
  const [, section, query] = hash.match(/^#?([^?]*)\??(.*)$/s);
  return { section, settings: new URLSearchParams(query) };
}

function redraw() {
  for (const draw of drawers) draw();
}

// A list gives a setting several values, and an empty text removes it. `amend` makes no new step for Back.
function changeView(section, changes, amend = false) {
  view.section = section;
  for (const [name, values] of Object.entries(changes)) {
    view.settings.delete(name);
    for (const value of [values].flat()) if (value !== "") view.settings.append(name, value);
  }
  const query = view.settings.toString(), hash = `#${section}${query && "?"}${query}`;
  remember(amend || hash === location.hash ? "replaceState" : "pushState", hash);
  redraw();
}

function remember(method, hash) {
  try {
    history[method]("visited", "", hash);
  } catch (error) {
    // A sandboxed frame has no address of its own, but its controls should work all the same.
    if (error.name !== "SecurityError") throw error;
  }
}

function toggled(name, values, wanted) {
  const others = view.settings.getAll(name).filter((value) => !values.includes(value));
  return { [name]: wanted ? [...others, ...values] : others };
}

function noExampleSettings() {
  const names = [...view.settings.keys()].filter((name) => !FIGURE_SETTINGS.includes(name));
  return Object.fromEntries(names.map((name) => [name, ""]));
}

function showExamples(filters) {
  changeView("examples", { ...noExampleSettings(), ...filters });
  byId("filters").scrollIntoView();
  byId("count").focus({ preventScroll: true });
}

function followAddress() {
  Object.assign(view, parseAddress(location.hash));
  redraw();
  // On a return to a visited address the browser restores the reader's place, which is better than the section's top.
  if (history.state !== "visited") {
    byId(view.section)?.scrollIntoView();
    remember("replaceState", location.href);
  }
}

function followLink(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const { section, settings } = parseAddress(link.getAttribute("href"));
  if (settings.toString()) return showExamples(Object.fromEntries(settings));
  changeView(section, {});
  Object.assign(byId(section), { tabIndex: -1 }).focus({ preventScroll: true });
  byId(section).scrollIntoView();
  if (link.dataset.layer) showLayer(byId(section), link.dataset);
}
